use super::masked;

/// The masked lines, joined by spaces, with `*` for the stand-in.
fn short(content: impl AsRef<[u8]>) -> String {
    masked(content.as_ref()).unwrap().replace("stell-masked", "*").trim_end().replace('\n', " ")
}

#[test]
fn only_what_plainly_holds_nothing_stays() {
    for line in [
        "DEBUG=True",
        "CACHE=0",
        "PORT=3000",
        "PGPORT=5432",
        "KEYCLOAK_PORT=8080",
        "DB_HOST=127.0.0.1",
        "REDIS=localhost:6379",
        "NEXTAUTH_URL=http://localhost:3000/api/v1",
        "DB=postgres://[::1]:5432/app_development",
        "API_KEY=",
        "export A=no",
    ] {
        assert_eq!(short(line), line);
    }
    for (line, expected) in [
        ("PORT=\"80\" # hunter2", "PORT=80"),
        ("  A = 'on'  ", "A=on"),
        ("A=\"\"", "A="),
        ("PORT: 80", "PORT=80"),
        ("NAME=app", "NAME=*"),
        ("CODE=4821", "CODE=*"),
        ("PORT=123456", "PORT=*"),
        ("A=true#hunter2", "A=*"),
        ("A=\"true #hunter2\"", "A=*"),
        ("A=$(id)", "A=*"),
        ("db_password=true", "db_password=*"),
        ("APIKEY2=1", "APIKEY2=*"),
        ("PASSPORT=4821", "PASSPORT=*"),
        ("TOKEN_URL=http://localhost", "TOKEN_URL=http://*.invalid"),
        ("A=postgres://me:pw@localhost/db", "A=postgres://*.invalid"),
        ("A=http://localhost:80@example.com", "A=http://*.invalid"),
        ("A=http://localhost.example.com", "A=http://*.invalid"),
        ("A=http://localhost/?t=x", "A=http://*.invalid"),
        ("A=http://localhost/hook/8f3a9c", "A=http://*.invalid"),
        ("A=hunter2://localhost", "A=*"),
    ] {
        assert_eq!(short(line), expected, "{line}");
    }
}

#[test]
fn no_inner_line_of_a_value_passes_for_a_name() {
    for value in [
        "\"one\nINNER=1\ntwo\"",
        "'one\nINNER=1\n' # it's done",
        "`\nINNER=1\n`",
        "\"one \\\"\nINNER=1\n\"",
        "\"one # two\nINNER=1\nc2VjcmV0cw=\"",
        "\"{\n\"a\": \"b\"\nINNER=1\n}\"",
        "\"\"\"\nINNER=1\n\"\"\"",
        "one\"two\nINNER=1\nthree\"",
        "one\\\nINNER=1",
        "$(cat <<'EOF'\nINNER=1\nEOF\n)",
        "-----BEGIN KEY-----\nProc-Type: 4\n\nINNER=1\nQUI=\n-----END KEY-----",
        "\n-----BEGIN KEY-----\nINNER=\n-----END KEY-----",
        "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSj\nQUI=",
        "short\nc2VjcmV0cw==",
        "short\nc2VjcmV0c3M=",
        "short\nJBSWY3DPEHPK3PXPJBSWY3D=",
        "\"stray\"quote\"\nOTHER_KEY=\"one\nINNER=1\n\"",
        "x\n$BAD=\"one\nINNER=1\n\"",
        "x\n# OLD=\"-----BEGIN KEY-----\nINNER=1\n-----END KEY-----\"",
    ] {
        let shown = short(format!("KEY={value}\nPORT=80\n"));
        assert!(shown == "KEY=* PORT=80" || shown == "KEY= PORT=80", "{value}: {shown}");
    }
    assert_eq!(short("A=1\nKEY=\"never closed\nINNER=1\n"), "A=1 KEY=*");
    assert_eq!(short("WHO=O'Brien\nA=1\n# don't\nB='x'\nC=a<<b\nD=1"), "WHO=* A=1 B=* C=* D=1");
}

#[test]
fn each_way_to_save_a_file_gives_the_same_text() {
    let text = "PORT=80\n# caf\u{e9}\nexport KEY=\"a\nB=1\"\nlogin: me\n";
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let latin1 = text.chars().map(|it| it as u8).collect();
    let saved: [Vec<u8>; 7] = [
        text.into(),
        text.replace('\n', "\r").into(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(text, u16::to_le_bytes),
        marked.into(),
        latin1,
    ];
    for content in saved {
        assert_eq!(short(&content), "PORT=80 export KEY=*", "{content:?}");
    }
}

#[test]
fn what_is_no_dotenv_file_has_no_masked_text() {
    assert_eq!(masked(b"hunter2\n"), None);
    assert_eq!(masked(b"\0GITCRYPT\0\nA=1\n"), None);
    assert_eq!(masked(b"# nothing yet\n\n").as_deref(), Some(""));
}
