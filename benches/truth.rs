//! Prints the truth table for warpdbg beside stock cuda-gdb. `--list` adds each miss.

#[path = "../tests/truth/answers.rs"]
mod answers;
#[path = "../tests/truth/compare.rs"]
mod compare;

use answers::Stop;
use compare::{Claim, Tally};
use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use warpdbg_debugger::report::Scalar;
use warpdbg_debugger::target::mi::{Record, parse_line};
use warpdbg_debugger::{Session, tools};

/// Parses a value that gdb has printed. A float has enough digits to give it back exactly.
fn number(printed: &str, truth: answers::Truth) -> Option<Scalar> {
    let printed = printed.rsplit(": ").next()?.rsplit(") ").next()?.split(' ').next()?;
    let enumerators =
        [("Red", 0), ("Green", 5), ("Blue", 6), ("Off", 0), ("On", 200), ("false", 0), ("true", 1)];
    let named = enumerators.iter().find(|(name, _)| printed.trim_end_matches('E').ends_with(name));
    if let answers::Truth::Real(real) = truth {
        let is_single = f64::from(real as f32) == real && printed.parse() != Ok(real);
        return if is_single {
            printed.parse().ok().map(Scalar::Single)
        } else {
            printed.parse().ok().map(Scalar::Double)
        };
    }
    let integer = printed
        .strip_prefix("0x")
        .map_or_else(|| printed.parse(), |hex| i128::from_str_radix(hex, 16));
    let integer = integer.ok().or(named.map(|(_, value)| *value)).map(Scalar::Signed);
    integer.or_else(|| {
        printed
            .contains(['.', 'e', 'n'])
            .then(|| Scalar::Double(printed.parse().unwrap_or(f64::NAN)))
    })
}

fn stock(_: &mut Session, dump: &Path, stops: &[Stop]) -> Vec<Vec<BTreeMap<String, Claim>>> {
    let (mut script, mut token) = (format!("target cudacore {}\n", dump.display()), 0);
    for stop in stops {
        script += &format!("-cuda-focus-switch thread ({},0,0)\n", stop.thread);
        for (level, frame) in stop.frames.iter().enumerate() {
            script += &format!("-stack-select-frame {level}\n");
            for path in frame.keys() {
                token += 1;
                script += &format!("{token}-data-evaluate-expression \"{path}\"\n");
            }
        }
    }
    let mut command = Command::new(tools::cuda_gdb(None).unwrap());
    command.args(["--nx", "-q", "-i=mi3"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut gdb = command.stderr(Stdio::null()).spawn().unwrap();
    let mut input = gdb.stdin.take().unwrap();
    std::thread::spawn(move || input.write_all(script.as_bytes()));
    let output = gdb.wait_with_output().unwrap().stdout;
    let mut printed =
        output.split(|&byte| byte == b'\n').filter_map(|line| match parse_line(line) {
            Record::Result { token: Some(_), fields, .. } => {
                Some(fields.text("value").map(str::to_owned))
            }
            _ => None,
        });
    let mut claim = |truth| {
        let text = printed.next().flatten().filter(|text| !text.contains('<'));
        let doubtful = text
            .as_ref()
            .is_some_and(|text| text.contains("(possibly)") || text.contains("(cached)"));
        Claim { value: text.and_then(|text| number(&text, truth)), doubtful, ..Claim::default() }
    };
    let mut frame = |frame: &BTreeMap<String, _>| {
        frame.iter().map(|(path, truth)| (path.clone(), claim(*truth))).collect()
    };
    stops.iter().map(|stop| stop.frames.iter().map(&mut frame).collect()).collect()
}

fn main() {
    let mut columns = vec![
        ("warpdbg", compare::tally(&compare::warpdbg, true)),
        ("warpdbg without the sources", compare::tally(&compare::warpdbg, false)),
    ];
    match tools::cuda_gdb(None) {
        Ok(_) => columns.push(("cuda-gdb", compare::tally(&stock, true))),
        Err(error) => eprintln!("{error}"),
    }
    let row = |title: &str, cell: &dyn Fn(&Tally) -> String| {
        let cells = Vec::from_iter(columns.iter().map(|(_, tally)| cell(tally)));
        println!("| {title} | {} |", cells.join(" | "));
    };
    let names = Vec::from_iter(columns.iter().map(|(name, _)| *name));
    println!("| | {} |\n|---|{}", names.join(" | "), "---|".repeat(columns.len()));
    row("(Stop, value) pairs", &|tally| tally.pairs.to_string());
    row("Numbers shown without a mark of doubt", &|tally| tally.unmarked.to_string());
    row("… that are not assigned yet", &|tally| tally.garbage.len().to_string());
    row("… that are wrong", &|tally| tally.wrong.len().to_string());
    row("Garbage among them", &|t| {
        format!("{:.1}%", 100.0 * (t.garbage.len() + t.wrong.len()) as f64 / t.unmarked as f64)
    });
    row("Earlier values, marked as maybe stale", &|tally| tally.stale.to_string());
    row("Assigned values shown rightly", &|tally| {
        format!("{:.1}%", tally.share_of_assigned(tally.shown))
    });
    row("… without a mark of doubt", &|tally| {
        format!("{:.1}%", tally.share_of_assigned(tally.certain))
    });
    for (name, tally) in
        columns.iter().filter(|_| std::env::args().any(|argument| argument == "--list"))
    {
        let lists = [
            ("wrong", &tally.wrong),
            ("garbage", &tally.garbage),
            ("miscalled", &tally.miscalled_unassigned),
            ("hidden", &tally.hidden),
        ];
        lists.iter().for_each(|(kind, misses)| {
            misses.iter().for_each(|miss| println!("{name}: {kind} {miss}"))
        });
    }
}
