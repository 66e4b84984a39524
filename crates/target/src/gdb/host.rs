//! cuda-gdb as a [`Host`].

use super::Gdb;
use super::python::NativeLevel;
use super::state::evaluate;
use crate::gdb::mappings::Mapping;
use crate::mi::{Answer, Value};
use crate::{Host, HostFrame, HostScope, HostValue, PlaceUse, USUAL_ELEMENTS, mi};
use nix::sys::signal::Signal;
use std::ops::Range;
use std::path::PathBuf;
use warpdbg_cuda::{Pc, ThreadId};
use warpdbg_report::{Error, Result, ValueError};

const MAX_FRAMES: usize = 200;
impl Gdb {
    fn native_level(&self, HostScope { thread, frame }: HostScope) -> NativeLevel {
        let listed =
            self.native_levels.borrow().get(&thread).and_then(|all| all.get(frame).copied());
        listed.unwrap_or(NativeLevel { level: frame, is_python: false })
    }

    fn ask_host(&self, scope: HostScope, command: String) -> Result<Answer> {
        self.select_frame(scope)?;
        self.ask(command)
    }

    /// Returns gdb's number for the thread that Linux knows by this id.
    pub fn thread_number(&self, id: u64) -> Option<u32> {
        let (answer, names) =
            (self.ask("-thread-info").ok()?, [format!("(LWP {id})"), format!("process {id}")]);
        let is_it = |row: &&Value| {
            names.iter().any(|name| row.text("target-id").is_some_and(|it| it.ends_with(name)))
        };
        answer.fields.get("threads").items().find(is_it)?.number("id")?.try_into().ok()
    }

    /// In a program on the CPU, returns an expression for a copy of `place`, if that is device memory.
    /// The copy ends where the place does, so nothing may take an address from it.
    fn copy_from_runtime(
        &self,
        scope: HostScope,
        place: &str,
        used: PlaceUse<'_>,
    ) -> Option<String> {
        let server = self.server.as_ref()?;
        let address = self.number(scope, &format!("&{place}"))?;
        let count = match used {
            PlaceUse::Operand if self.is_aggregate(place)? => return None,
            PlaceUse::Operand | PlaceUse::Result => 1,
            PlaceUse::Slice(length) => self.number(scope, length)?,
        };
        let size = self.number(scope, &format!("sizeof({place})"))?.checked_mul(count)?;
        let copy = server.borrow().latest_device()?.expose(address, size)?;
        Some(format!("({{{}}}{copy:#x})", self.type_of(place).ok()?))
    }

    /// Returns whether an expression is an array, a struct or a union, behind any aliases.
    fn is_aggregate(&self, expression: &str) -> Option<bool> {
        let described = self.console(&format!("ptype/rmt {expression}")).ok()?;
        let described = described.trim_end();
        // A pointer to a struct is described by the struct's members, and then a star.
        let ending = described.rsplit('}').next().unwrap_or(described);
        let is_array = ending.ends_with(']') && !ending.contains("(*)");
        Some(is_array || described.ends_with("\n}"))
    }

    /// Runs a command that reads host values. It fails where it would take device memory for zeros.
    fn read_host(&self, scope: HostScope, command: String, elements: u64) -> Result<Answer> {
        self.select_frame(scope)?;
        let reserved = self.reserved_ranges().into_iter();
        let mut commands: Vec<_> =
            reserved.map(|at| format!("mem {:#x} {:#x} wo", at.start, at.end)).collect();
        commands.push(format!("set print elements {elements}"));
        let undo = ["delete mem".to_owned(), format!("set print elements {USUAL_ELEMENTS}")];
        let console = |line: &String| mi::console(line);
        let all: Vec<_> =
            commands.iter().map(console).chain([command]).chain(undo.iter().map(console)).collect();
        self.connection.borrow_mut().ask_all(&all)?.swap_remove(commands.len())
    }
}

impl Host for Gdb {
    fn select_frame(&self, scope: HostScope) -> Result<()> {
        self.selected.set(None);
        self.console(&format!("thread {}", scope.thread))?;
        self.ask(format!("-stack-select-frame {}", self.native_level(scope).level)).map(drop)
    }

    fn threads(&self) -> Result<Vec<(u32, String)>> {
        let thread = |row: &Value| {
            Some((row.number("id")? as u32, row.text("name").unwrap_or("thread").to_owned()))
        };
        Ok(self.ask("-thread-info")?.fields.get("threads").items().filter_map(thread).collect())
    }

    fn frames(&self, thread: u32) -> Result<Vec<HostFrame>> {
        let answer = self.ask_host(
            HostScope { thread, frame: 0 },
            format!("-stack-list-frames 0 {MAX_FRAMES}"),
        )?;
        let frame = |row: &Value| HostFrame {
            pc: Pc(row.number("addr").unwrap_or(0)),
            function: row.text("func").unwrap_or("??").to_owned(),
            source: source_line(row),
        };
        let native = answer.fields.get("stack").items().map(frame).collect();
        let (frames, levels) = self.with_python_frames(thread, native).into_iter().unzip();
        self.native_levels.borrow_mut().insert(thread, levels);
        Ok(frames)
    }

    fn variables(&self, scope: HostScope) -> Result<Vec<HostValue>> {
        if self.native_level(scope).is_python {
            return Ok(Vec::new());
        }
        let types = self.ask_host(scope, "-stack-list-variables --simple-values".to_owned())?;
        let values =
            self.read_host(scope, "-stack-list-variables --all-values".to_owned(), USUAL_ELEMENTS)?;
        let text = |row: &Value, name| row.text(name).unwrap_or_default().to_owned();
        let pairs =
            types.fields.get("variables").items().zip(values.fields.get("variables").items());
        let value = |(typed, valued)| HostValue {
            name: text(typed, "name"),
            type_name: text(typed, "type"),
            printed: text(valued, "value"),
            is_argument: Value::text(typed, "arg").is_some(),
        };
        Ok(pairs.map(value).collect())
    }

    fn value(&self, scope: HostScope, expression: &str, elements: u64) -> Result<HostValue> {
        let answer = self.read_host(scope, evaluate(expression), elements)?;
        Ok(HostValue {
            name: expression.to_owned(),
            type_name: self.type_of(expression).unwrap_or_default().replace("@global ", ""),
            printed: answer.fields.text("value").unwrap_or_default().to_owned(),
            is_argument: false,
        })
    }

    fn formatted(
        &self,
        scope: HostScope,
        expression: &str,
        letter: &str,
        elements: u64,
    ) -> Result<String> {
        let command = mi::console(&format!("output/{letter} {}", expression.replace('\n', " ")));
        Ok(self.read_host(scope, command, elements)?.printed)
    }

    fn source_of(&self, location: &str) -> Result<Option<(PathBuf, u32)>> {
        self.console(&format!("with listsize 1 -- list {location}"))?;
        Ok(source_line(&self.ask("-file-list-exec-source-file")?.fields))
    }

    fn type_of(&self, expression: &str) -> Result<String> {
        let described = self.console(&format!("whatis {}", expression.replace('\n', " ")))?;
        Ok(described.trim().trim_start_matches("type = ").to_owned())
    }

    fn number(&self, scope: HostScope, expression: &str) -> Option<u64> {
        let command = evaluate(&format!("(unsigned long)({expression})"));
        self.ask_host(scope, command).ok()?.fields.number("value")
    }

    fn on_device(&self, scope: HostScope, place: String, used: PlaceUse<'_>) -> Result<String> {
        if let Some(copy) = self.copy_from_runtime(scope, &place, used) {
            return Ok(copy);
        }
        let is_reserved = |at: &u64| self.reserved_ranges().iter().any(|range| range.contains(at));
        let command = evaluate(&format!("(unsigned long)&{place}"));
        let answer = self.read_host(scope, command, USUAL_ELEMENTS).ok();
        let Some(address) = answer.and_then(|a| a.fields.number("value")).filter(is_reserved)
        else {
            return Ok(place);
        };
        // Without a context, cuda-gdb would read the host's zeros after all.
        if self.ask("-cuda-info-contexts")?.fields.rows().next().is_none() {
            return Ok(place);
        }
        // The qualifier would bind to a pointer's target, and a member of the result loses it.
        let ty = self.type_of(&place)?.replace("@global ", "");
        let (element, bounds) = ty.split_at(ty.find('[').unwrap_or(ty.len()));
        match (element.contains('*'), bounds) {
            (false, "") => Ok(format!("(*(@global {element}*){address:#x})")),
            (false, _) => Ok(format!("(*(@global {element}(*){bounds}){address:#x})")),
            (true, "") => Ok(format!("(({element})*(@global unsigned long*){address:#x})")),
            (true, _) => Err(ValueError::PointersOnDevice(ty.clone()).into()),
        }
    }

    fn read_anywhere(&self, scope: HostScope, bytes: Range<u64>) -> Result<Vec<u8>> {
        let size = bytes.end - bytes.start;
        let server = self.server.as_ref().map(|server| server.borrow());
        if let Some(read) =
            server.and_then(|it| it.latest_device()?.read(bytes.start, size as usize))
        {
            return Ok(read);
        }
        let unreadable = || Error::from(ValueError::Unreadable(bytes.start));
        let place = format!("(*(unsigned char(*)[{size}]){:#x})", bytes.start);
        let place = self.on_device(scope, place, PlaceUse::Result)?;
        // gdb would give zeros for them.
        let is_reserved = self
            .reserved_ranges()
            .iter()
            .any(|range| range.start < bytes.end && bytes.start < range.end);
        if is_reserved && !place.contains("@global") {
            return Err(unreadable());
        }
        self.dump_value(&place, size).map_err(|error| match error {
            Error::GdbRefused(_) => unreadable(),
            other => other,
        })
    }

    fn symbol_at(&self, address: u64) -> Option<(PathBuf, String, u64)> {
        let answer =
            self.console(&format!("with print demangle off -- info symbol {address:#x}")).ok()?;
        let (symbol, section) = answer.trim_end().split_once(" in section ")?;
        let file = match section.split_once(" of ") {
            Some((_, file)) => file.into(),
            None => std::fs::read_link(format!("/proc/{}/exe", self.pid()?)).ok()?,
        };
        let (symbol, offset) = symbol.split_once(" + ").unwrap_or((symbol, "0"));
        Some((file, symbol.to_owned(), offset.parse().ok()?))
    }

    fn code_files(&self) -> Vec<PathBuf> {
        let mappings = self.mappings();
        let code =
            mappings.iter().filter(|found| found.permissions.contains('x') && found.is_file());
        code.map(|found| PathBuf::from(&found.name)).collect()
    }

    fn mapping_at(&self, address: u64) -> Option<String> {
        let mappings = self.mappings();
        Some(mappings.iter().find(|found| found.addresses.contains(&address))?.name.clone())
    }

    fn is_host_only(&self, address: u64) -> bool {
        let is_host = |found: &Mapping| found.is_file() || found.name.starts_with('[');
        self.mappings().iter().any(|found| found.addresses.contains(&address) && is_host(found))
    }

    fn provides_for(&self, name: &str) -> bool {
        // These two are the debugger's own.
        let signal = name.parse().ok().filter(|s| ![Signal::SIGINT, Signal::SIGTRAP].contains(s));
        let realtime = || name.strip_prefix("SIG")?.parse().ok().filter(|n| (32..=64).contains(n));
        let number = signal.map(|signal| signal as u32).or_else(realtime);
        let status =
            self.pid().and_then(|pid| std::fs::read_to_string(format!("/proc/{pid}/status")).ok());
        let masks = status.iter().flat_map(|status| status.lines()).filter_map(|line| {
            let mask = line.strip_prefix("SigCgt:").or(line.strip_prefix("SigIgn:"))?;
            u64::from_str_radix(mask.trim(), 16).ok()
        });
        number.is_some_and(|number| masks.fold(0, |all, mask| all | mask) >> (number - 1) & 1 == 1)
    }

    fn console(&self, line: &str) -> Result<String> {
        Ok(self.ask(mi::console(line))?.printed)
    }

    fn read_bytes(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        let answer = self.ask(format!("-data-read-memory-bytes {address:#x} {size}")).ok()?;
        let block = answer.fields.get("memory").items().next()?;
        from_hex(block.text("contents")?).filter(|bytes| bytes.len() == size)
    }

    fn run_user_command(&self, line: &str, thread: Option<ThreadId>) -> Result<String> {
        thread.map_or(Ok(()), |thread| self.switch_focus(thread))?;
        let printed = self.console(line);
        self.invalidate();
        printed
    }
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let byte = |at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
    (0..text.len()).step_by(2).map(byte).collect()
}

fn source_line(record: &Value) -> Option<(PathBuf, u32)> {
    Some((record.text("fullname")?.into(), record.number("line")? as u32))
}
