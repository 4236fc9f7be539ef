//! The bytes that `json-format` must produce, worked out without it.

use crate::document::Document;

pub(crate) fn formatted(document: &Document) -> String {
    let mut out = String::new();
    write(document, "\n", &mut out);
    out + "\n"
}

/// `margin` starts a line at the document's own depth.
fn write(document: &Document, margin: &str, out: &mut String) {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let (members, [open, close]): (Vec<(String, &Document)>, _) = match document {
        Document::Word(word) => return out.push_str(word),
        Document::Float(bits) => return out.push_str(&float(f64::from_bits(*bits))),
        Document::Text(text) => return out.push_str(&quoted(text)),
        Document::List(items) => {
            (items.iter().map(|item| (String::new(), item)).collect(), ['[', ']'])
        }
        Document::Object(object) => {
            (object.iter().map(|(key, value)| (quoted(key) + ": ", value)).collect(), ['{', '}'])
        }
    };
    out.push(open);
    let inner = format!("{margin}  ");
    for (at, (label, value)) in members.iter().enumerate() {
        if at > 0 {
            out.push(',');
        }
        out.push_str(&inner);
        out.push_str(label);
        write(value, &inner, out);
    }
    if !members.is_empty() {
        out.push_str(margin);
    }
    out.push(close);
}

/// As Python's `repr`. The digits are serde_json's, which breaks a tie between two shortest forms
/// as Python does, to the even one. `{:e}` does not.
fn float(number: f64) -> String {
    let sign = if number.is_sign_negative() { "-" } else { "" };
    let text = serde_json::Value::from(number.abs()).to_string();
    let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = format!("{whole}{fraction}");
    let digits = all.trim_matches('0');
    let leading = all.len() - all.trim_start_matches('0').len();
    // The power of ten of the first digit.
    let power =
        exponent.parse::<i32>().unwrap_or_default() + whole.len() as i32 - leading as i32 - 1;
    // Python writes out the numbers from 0.0001 up to 1e16, and gives the others an exponent.
    match power {
        _ if digits.is_empty() => format!("{sign}0.0"),
        -4..0 => format!("{sign}0.{}{digits}", "0".repeat((-1 - power) as usize)),
        0..16 => {
            let padded = format!("{digits:0<width$}", width = power as usize + 2);
            let (whole, fraction) = padded.split_at(power as usize + 1);
            format!("{sign}{whole}.{fraction}")
        }
        _ => {
            let (first, rest) = digits.split_at(1);
            let point = if rest.is_empty() { "" } else { "." };
            format!("{sign}{first}{point}{rest}e{power:+03}")
        }
    }
}
