//! `stell serve`: the gate's tools over the Model Context Protocol, as JSON-RPC on standard input
//! and output. Tools need so little of the protocol that a library for it would outweigh them.

use std::io::{BufRead, Read};

use serde_json::{Value, json};
use stell_base::Context;
use stell_engine::Error;
use stell_tools::Toolbox;

use super::args::PolicyArgs;
use super::print;
use super::shared::{FINE, Shared};
use super::step::caller;

/// The newest comes first. Tools are the same in each.
const VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const LONGEST_MESSAGE: u64 = 16 << 20;

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const NO_SUCH_METHOD: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;

pub(super) fn serve(shared: &Shared, args: &PolicyArgs) -> Result<u8, Error> {
    let caller = caller(args, true);
    let mut gate = Toolbox::open(shared.recovered_policy(&caller.flags)?, caller, &["serve"])?;
    let mut input = std::io::stdin().lock();
    let mut line = Vec::new();
    loop {
        line.clear();
        let read =
            input.by_ref().take(LONGEST_MESSAGE).read_until(b'\n', &mut line).and_then(|length| {
                if length as u64 == LONGEST_MESSAGE && !line.ends_with(b"\n") {
                    input.skip_until(b'\n').map(|_| length)
                } else {
                    Ok(length)
                }
            });
        if read.step("read a message").map_err(Error::Failed)? == 0 {
            return Ok(FINE);
        }
        let (id, result) = match serde_json::from_slice::<Value>(&line) {
            _ if line.trim_ascii().is_empty() => continue,
            Err(_) => (
                Value::Null,
                Err((PARSE_ERROR, "a message is one line of JSON, of at most 16 MiB")),
            ),
            Ok(message) => match (message.get("id"), message["method"].as_str()) {
                // A notification, or an answer, gets none.
                (None, Some(_)) => continue,
                (Some(id), Some(method)) => {
                    (id.clone(), answer(&mut gate, method, &message["params"]))
                }
                (id, None) => (
                    id.cloned().unwrap_or_default(),
                    Err((INVALID_REQUEST, "a request has a method")),
                ),
            },
        };
        let message = match result {
            Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
            Err((code, message)) => {
                json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
            }
        };
        print::out(format!("{message}\n"));
    }
}

fn answer(gate: &mut Toolbox, method: &str, params: &Value) -> Result<Value, (i32, &'static str)> {
    let content = |text: String| json!([{"type": "text", "text": text}]);
    Ok(match method {
        "initialize" => json!({
            "protocolVersion": VERSIONS.iter().find(|known| params["protocolVersion"] == **known).unwrap_or(&VERSIONS[0]),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "stell", "version": env!("CARGO_PKG_VERSION")},
        }),
        "ping" => json!({}),
        "tools/list" => json!({"tools": gate.tools()}),
        "tools/call" => {
            let name = params["name"].as_str().ok_or((INVALID_PARAMS, "a call names its tool"))?;
            match gate.call(
                name,
                params.get("arguments").filter(|it| !it.is_null()).unwrap_or(&json!({})),
            ) {
                Ok(Ok(answer)) => json!({"content": content(answer), "isError": false}),
                Ok(Err(reason)) => json!({"content": content(reason), "isError": true}),
                Err(refusal) => {
                    json!({"content": content(refusal.to_string()), "isError": true, "structuredContent": refusal})
                }
            }
        }
        _ => return Err((NO_SUCH_METHOD, "stell offers tools alone")),
    })
}
