//! Seeded property tests of the parsers of text: MI, expressions, commands, scripts, coordinates
//! and kernel arguments.

use crate::exercise::Probe;
use crate::{seeded, support};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use std::cell::RefCell;
use warpdbg_debugger::command::{Command, GROUPS, Script, break_request, completions};
use warpdbg_debugger::cuda::{Dim3, Span};
use warpdbg_debugger::target::mi::{Record, Value, parse_line};
use warpdbg_debugger::{Debuggee, Error};
use warpdbg_kernels::Argument;

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "block", "thread", "warp", "lane", "if", "print", "limit", "ignore", "var", "by", "where", "end",
    "a.cu:7", "me", "0", "1", "-1", "4294967295", "18446744073709551616", "1e", "0x", "..", "*", ",",
    "(", ")", "[", "]", "\"", "'", "/x", "/", "=", ":", "::", "#", "$", "é", "\u{2003}", " ", " ", " ",
];

fn words() -> impl Strategy<Value = String> {
    vec(select(WORDS), 0..10).prop_map(|words| words.concat())
}

fn command_line() -> impl Strategy<Value = String> {
    let names = GROUPS.iter().flat_map(|(_, specs)| *specs).flat_map(|spec| spec.names);
    (select(names.collect::<Vec<_>>()), words()).prop_map(|(name, rest)| format!("{name} {rest}"))
}

fn mi_value() -> impl Strategy<Value = Value> {
    let text = vec(any::<char>(), 0..8).prop_map(|text| Value::Text(text.into_iter().collect()));
    text.prop_recursive(4, 24, 4, |inner| vec(("[a-z_-]{0,4}", inner), 0..4).prop_map(Value::Items))
}

/// Writes a value as gdb does.
fn mi_text(value: &Value) -> String {
    let escaped = |byte: u8| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    let item = |(name, value): &(String, Value)| match name.as_str() {
        "" => mi_text(value),
        _ => format!("{name}={}", mi_text(value)),
    };
    match value {
        Value::Text(text) => format!("\"{}\"", text.bytes().map(escaped).collect::<String>()),
        Value::Items(all) => format!("[{}]", all.iter().map(item).collect::<Vec<_>>().join(",")),
    }
}

/// An expression of `unsigned` numbers, with the value that C gives it.
fn arithmetic() -> impl Strategy<Value = (String, u32)> {
    any::<u32>().prop_map(|n| (format!("{n}u"), n)).prop_recursive(4, 16, 2, |inner| {
        (inner.clone(), 0..5, inner).prop_map(|((left, a), operator, (right, b))| {
            let (symbol, value) = match operator {
                0 => ('+', a.wrapping_add(b)),
                1 => ('-', a.wrapping_sub(b)),
                2 => ('*', a.wrapping_mul(b)),
                3 => ('&', a & b),
                _ => ('^', a ^ b),
            };
            (format!("({left} {symbol} {right})"), value)
        })
    })
}

/// Generates expressions that parse, but whose types need not fit. The names are those of
/// `tests/kernels/types.cu`.
fn any_expression() -> impl Strategy<Value = String> {
    let among = |all: &'static str| select(all.split(' ').collect::<Vec<_>>());
    let leaf = among(
        "me ring ring.next flags.level phase tiny small tile dynamic out in_local alias $pc $R255 \
         0 -1 64 1e308 0.0/0 2147483648 0x8000000000000000 18446744073709551615",
    );
    leaf.prop_map(String::from).prop_recursive(3, 8, 2, move |inner| {
        let prefix = among("- ~ ! * & sizeof abs (char) (float) (__half) (Node) (Node*) (void*)");
        let infix = among("+ - * / % << >> < == && @");
        prop_oneof![
            (prefix, inner.clone()).prop_map(|(prefix, a)| format!("{prefix}({a})")),
            (inner.clone(), infix, inner.clone()).prop_map(|(a, op, b)| format!("({a} {op} {b})")),
            (inner.clone(), inner.clone()).prop_map(|(a, b)| format!("({a})[{b}]")),
            (inner.clone(), inner).prop_map(|(a, b)| format!("({a})[{b}..({b})+2]")),
        ]
    })
}

fn probe() -> RefCell<Probe> {
    let dump = std::fs::read(support::dump("types_G")).unwrap();
    let mut probe = Probe::open(Debuggee::Dump, &dump).unwrap();
    probe.run("up").unwrap();
    probe.into()
}

#[test]
fn unsigned_arithmetic_wraps_as_in_c() {
    let probe = probe();
    proptest!(seeded::cases(300), |((text, value) in arithmetic())| {
        probe.borrow_mut().run(&format!("print {text}")).unwrap();
        let printed = probe.borrow().reports().pop().unwrap().json();
        let printed: serde_json::Value = serde_json::from_str(&printed).unwrap();
        prop_assert_eq!(&printed["variable"]["value"], value);
    });
}

#[test]
fn an_expression_has_a_value_or_a_type_error() {
    let probe = probe();
    proptest!(seeded::cases(400), |(text in any_expression())| {
        let result = probe.borrow_mut().run(&format!("print {text}"));
        prop_assert!(matches!(result, Ok(()) | Err(Error::Value(_))), "{result:?}");
        probe.borrow().reports();
    });
}

#[test]
fn extreme_numbers_in_commands_are_bad_usage_at_worst() {
    #[rustfmt::skip]
    let commands = [
        "frame #", "up #", "down #", "list #", "back #", "next #", "ignore # #", "delete #",
        "focus warp # lane #", "focus block # thread #", "focus thread #,#,#", "focus host #",
        "array big by #", "array tile by #", "array out[#..#] by #", "array *out@#", "print big[#..#]",
        "break types.cu:# limit #",
    ];
    let numbers = ["0", "1", "2147483647", "4294967295", "18446744073709551615"];
    let probe = probe();
    proptest!(seeded::cases(150), |(command in select(commands.to_vec()), a in select(numbers.to_vec()), b in select(numbers.to_vec()))| {
        let mut probe = probe.borrow_mut();
        probe.run_all(&[command.replacen('#', a, 1).replace('#', b)]);
        prop_assert_eq!(probe.run_all(&["focus block 0 thread 0", "frame 1"]), 2);
        probe.reports();
    });
}

#[test]
fn the_deepest_expression_fits_the_stack() {
    let deepest = format!("print {}1", "!".repeat(255));
    assert_eq!(support::on_dump("types_G", &[&deepest]).one("print")["variable"]["value"], false);
    let refusal = Command::parse(&format!("print {}", "(".repeat(100_000))).err().unwrap();
    assert!(refusal.to_string().contains("at most"));
}

proptest! {
    #![proptest_config(seeded::cases(1000))]

    #[test]
    fn mi_values_come_back_whole(token: u64, value in mi_value()) {
        let line = format!("{token}^done,a={}\r\n", mi_text(&value));
        let (token, fields) = (Some(token), Value::Items(vec![("a".into(), value)]));
        let expected = Record::Result { token, class: "done".into(), fields };
        prop_assert_eq!(parse_line(line.as_bytes()), expected);
    }

    #[test]
    fn a_cut_mi_value_is_plain_text(value in mi_value(), end: Index) {
        let value = mi_text(&value);
        let line = format!("^done,a={}", &value[..end.index(value.len())]);
        prop_assert_eq!(parse_line(line.as_bytes()), Record::Log(format!("{}\n", line.trim_end())));
    }

    #[test]
    fn mi_that_is_not_understood_is_not_lost(line in r#"[0-9]{0,25}[*^=+][a,={}\[\]"\\07é]{0,20}"#) {
        match parse_line(line.as_bytes()) {
            Record::Log(text) => prop_assert_eq!(text, line + "\n"),
            Record::Result { class, .. } | Record::Notice { class, .. } => {
                prop_assert!(!class.is_empty() && line.contains(&class));
            }
            other => prop_assert!(false, "{other:?}"),
        }
    }

    #[test]
    fn a_known_command_parses_or_shows_its_usage(line in command_line()) {
        let refusal = Command::parse(&line).err();
        let is_about_a_topic = line.starts_with(['h', '?', 'i']);
        prop_assert!(matches!(refusal, None | Some(Error::Usage { .. })) || is_about_a_topic, "{refusal:?}");
        prop_assert!(line.is_char_boundary(completions(&line, &["me".into()]).0));
    }

    #[test]
    fn a_breakpoint_keeps_its_clauses(line in 1..u32::MAX, block: u32, thread: u32, limit in 1..u64::MAX) {
        let clauses = format!("block ({block},0,0) thread ({thread},0,0) limit {limit} if block > 1");
        let request = break_request(&format!("a.cu:{line} {clauses}"), None).unwrap();
        prop_assert_eq!(request.to_string(), format!("break a.cu:{line} {clauses}"));
    }

    #[test]
    fn coordinates_come_back_whole(axes: [u32; 3], text in "[0-9*,.=() -]{0,12}") {
        prop_assert_eq!(Dim3::parse(&Dim3(axes).to_string(), 0).unwrap(), Dim3(axes));
        if let Ok(span) = Span::parse(&text) {
            prop_assert!(span.contains(span.first()));
            prop_assert_eq!(Span::parse(&span.to_string()).unwrap(), span);
        }
    }

    #[test]
    fn kernel_arguments_parse_or_are_quoted(length: u64, seed: u64, rest in words()) {
        let random: Argument = format!("random:{length}:{seed}").parse().unwrap();
        prop_assert_eq!(random, Argument::Random { length, seed });
        let text = format!("zeros:{rest}");
        match text.parse::<Argument>() {
            Ok(argument) => prop_assert_eq!(argument, Argument::Zeros(rest.parse().unwrap())),
            Err(error) => prop_assert!(error.to_string().contains(&text)),
        }
    }
}

proptest! {
    #![proptest_config(seeded::cases(200))]

    #[test]
    fn a_script_means_the_same_in_every_encoding(
        lines in vec(prop_oneof![command_line(), Just("commands".into()), Just("end".into())], 0..5),
        line_end in select(&["\n", "\r\n", "\r"][..]),
    ) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |bytes: Vec<u8>| {
            std::fs::write(&file, bytes).unwrap();
            let mut script = Script::default();
            let script = script.add_file(file.path()).and_then(|()| script.finish());
            let names = |script: Script| script.lines.iter().map(|l| l.command.name).collect::<Vec<_>>();
            script.map(names).map_err(|error| match error {
                Error::Script { line, .. } if (1..=lines.len()).contains(&line) => error.to_string(),
                other => panic!("no line is named in: {other}"),
            })
        };
        let (expected, text) = (read(lines.join("\n").into()), format!("\u{feff}{}", lines.join(line_end)));
        prop_assert_eq!(&read(text.encode_utf16().flat_map(u16::to_le_bytes).collect()), &expected);
        prop_assert_eq!(&read(text.encode_utf16().flat_map(u16::to_be_bytes).collect()), &expected);
        prop_assert_eq!(&read(text.into()), &expected);
    }
}
