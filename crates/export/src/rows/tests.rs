use super::*;

fn read(input: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    let mut reader = RowReader::new(input.as_ref());
    std::iter::from_fn(|| reader.next_row().transpose())
        .map(|row| {
            row.map(|Row { event, .. }| {
                format!("{} [{}] {}", event.category, event.name.to_text(), event.value)
            })
        })
        .collect::<Result<_, _>>()
        .map_err(|error| error.to_string())
}

#[test]
fn spreadsheet_forms_give_the_same_rows() {
    let plain = "category,event_name,value\nTRANSFER,tx,4096\nERROR,é,18446744073709551615\n";
    let utf16: Vec<u8> =
        format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms = [
        plain.into(),
        plain.trim_end().into(),
        format!("\u{feff}{plain}"),
        plain.replace('\n', "\r\n"),
        plain.replace('\n', "\r"),
        plain.replace(',', ";"),
        plain.replace(',', "\t"),
        plain.replace(',', " , "),
        plain.replace('\n', "\n\n,,\n"),
        plain.replace('\n', ",,\n"),
        plain.replace("4096", "4096.0"),
        plain.replace("tx", " \"tx\""),
        plain.replace("ERROR", "\u{feff}category,event_name,value\nERROR"),
        format!("Memory,,\nRun 7, \"final\"\n,,\n{plain}"),
        format!("sep=;\n{}", plain.replace(',', ";")),
        plain.split_once('\n').unwrap().1.into(),
        "Value;Note;Event Name;CATEGORY\n4096;a,b;tx;transfer\n18446744073709551615;;é;Error\n"
            .into(),
        concat!(
            r#"{"category":"TRANSFER","event_name":"tx","value":4096,"observed_at":null}"#,
            "\n",
            r#"{"category":"ERROR","event_name":"é","value":18446744073709551615}"#
        )
        .into(),
    ];
    for form in forms.map(String::into_bytes).into_iter().chain([utf16]) {
        let expected = ["TRANSFER [tx] 4096", "ERROR [é] 18446744073709551615"];
        assert_eq!(
            read(&form),
            Ok(expected.map(String::from).into()),
            "{:?}",
            String::from_utf8_lossy(&form)
        );
    }
}

#[test]
fn every_cell_that_we_print_reads_back() {
    for name in [
        "a,b",
        "say \"hi\"",
        "\"q\"",
        " edge ",
        "two\r\nlines",
        "=cmd()",
        "'=x",
        "'plain",
        "\tx",
        "a;b",
        "value",
    ] {
        let text = format!("category,event_name,value\nUNKNOWN_9,{},1\n", csv_field(name));
        assert_eq!(read(text), Ok(vec![format!("UNKNOWN_9 [{name}] 1")]));
    }
}

#[test]
fn a_bad_row_is_named_by_line_and_cause() {
    let long = format!("ERROR,{},1", "x".repeat(20_000));
    for (row, cause) in [
        (
            "ERROR,x,1.8E+19",
            "value \"1.8E+19\" is not a whole number from 0 to 18446744073709551615; a spreadsheet",
        ),
        ("ERROR,x,18446744073709551616", "is not a whole number"),
        ("ERROR,x,-1", "is not a whole number"),
        ("ERROR,x,4.000", "write it with digits alone"),
        ("ERROR,x,4,096", "found 4 fields, expected 3"),
        ("ERROR,x", "found 2 fields, expected 3"),
        ("ERROR,x,", "the value is missing"),
        ("GPU,x,1", "unknown category \"GPU\""),
        ("ERROR,,1", "can't be empty"),
        ("ERROR,thirty-two bytes is one too many,1", "at most 31 bytes, and this one has 32"),
        ("ERROR,\"open,1", "a quote is not closed"),
        (&long, "longer than the limit"),
    ] {
        let error =
            read(format!("category,event_name,value\r\n\r\nERROR,\"a\r\nb\",1\r\n{row}\r\n"))
                .unwrap_err();
        assert!(error.starts_with("line 5: ") && error.contains(cause), "{error}");
    }
}

#[test]
fn no_line_is_passed_over_unless_a_header_follows() {
    for (input, message) in [
        (
            &b"TRANSFR,tx,1\nTRANSFER,tx,2\n"[..],
            "line 1: found \"TRANSFR,tx,1\", expected the header",
        ),
        (b"just a note\n", "line 1: found \"just a note\""),
        (b"category,value\nERROR,1\n", "line 1: the header has no event_name column"),
        (b"category,event_name,value,Value\n", "line 1: the header has more than one value column"),
        (b"category,event_name,value\nERROR,caf\xe9,1\n", "line 2: it is not UTF-8"),
        (
            br#"{"category":"ERROR","event_name":"x","value":1e3}"#,
            "line 1: not a row of JSON Lines",
        ),
    ] {
        let error = read(input).unwrap_err();
        assert!(error.starts_with(message), "{error}");
    }
    assert_eq!(read(""), Ok(vec![]));
}
