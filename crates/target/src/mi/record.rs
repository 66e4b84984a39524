//! Parses one line of MI output.

/// Values that nest deeper make the line plain text. Real output stays under ten.
const MAX_NESTING: u32 = 64;

/// One line of GDB/MI output.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Record {
    /// The answer to the command with this token: `done`, `running`, `error` and so on.
    Result {
        token: Option<u64>,
        class: String,
        fields: Value,
    },
    /// `*stopped`, `=breakpoint-modified` and the like.
    Notice {
        class: String,
        fields: Value,
    },
    /// What a command prints.
    Console(String),
    /// Warnings, and lines that are not MI at all.
    Log(String),
    Prompt,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Value {
    Text(String),
    /// A tuple or list. Items may lack names, and names may repeat.
    Items(Vec<(String, Value)>),
}

static NOTHING: Value = Value::Items(Vec::new());

impl Value {
    /// Returns the last item with this name, or an empty tuple.
    pub fn get(&self, name: &str) -> &Self {
        let Self::Items(items) = self else { return &NOTHING };
        items.iter().rfind(|(found, _)| found == name).map_or(&NOTHING, |(_, value)| value)
    }

    pub fn items(&self) -> impl Iterator<Item = &Self> {
        let items = if let Self::Items(items) = self { items.as_slice() } else { &[] };
        items.iter().map(|(_, value)| value)
    }

    pub(crate) fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// Returns the value as a number: decimal, or hexadecimal after `0x`.
    pub fn as_number(&self) -> Option<u64> {
        let text = self.as_text()?.split(' ').next()?;
        text.strip_prefix("0x")
            .map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16))
            .ok()
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name).as_text()
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.get(name).as_number()
    }

    /// Returns the rows of the one table in a result.
    pub fn rows(&self) -> impl Iterator<Item = &Self> {
        self.items().flat_map(|table| table.get("body").items())
    }
}

/// Parses one line of output. One that is not valid MI comes back as [`Record::Log`].
pub fn parse_line(line: &[u8]) -> Record {
    let line = line.trim_ascii_end();
    parse(line).unwrap_or_else(|| Record::Log(String::from_utf8_lossy(line).into_owned() + "\n"))
}

fn parse(line: &[u8]) -> Option<Record> {
    if line == b"(gdb)" {
        return Some(Record::Prompt);
    }
    let mut input = Input(line);
    let token = input.take_while(|byte| byte.is_ascii_digit()).parse().ok();
    let record = match input.next()? {
        b'~' | b'@' => Record::Console(input.string()?),
        b'&' => Record::Log(input.string()?),
        sigil @ (b'^' | b'*' | b'=' | b'+') => {
            let class = input.name();
            let fields = if input.eat(b',') { input.items(0)? } else { NOTHING.clone() };
            match sigil {
                _ if class.is_empty() => return None,
                b'^' => Record::Result { token, class, fields },
                _ => Record::Notice { class, fields },
            }
        }
        _ => return None,
    };
    input.0.is_empty().then_some(record)
}

struct Input<'a>(&'a [u8]);

impl Input<'_> {
    fn next(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn eat(&mut self, wanted: u8) -> bool {
        self.0.first() == Some(&wanted) && self.next().is_some()
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> String {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.iter().take_while(|&&byte| wanted(byte)).count());
        String::from_utf8_lossy(taken).into_owned()
    }

    fn name(&mut self) -> String {
        self.take_while(|byte| !b"=,\"{}[]".contains(&byte))
    }

    fn items(&mut self, depth: u32) -> Option<Value> {
        let mut items = Vec::new();
        loop {
            let name = self.name();
            if !name.is_empty() && !self.eat(b'=') {
                return None;
            }
            items.push((name, self.value(depth)?));
            if !self.eat(b',') {
                return Some(Value::Items(items));
            }
        }
    }

    fn value(&mut self, depth: u32) -> Option<Value> {
        let close = match self.0.first()? {
            b'"' => return self.string().map(Value::Text),
            b'{' if depth < MAX_NESTING => b'}',
            b'[' if depth < MAX_NESTING => b']',
            _ => return None,
        };
        self.next();
        if self.eat(close) {
            return Some(NOTHING.clone());
        }
        self.items(depth + 1).filter(|_| self.eat(close))
    }

    fn string(&mut self) -> Option<String> {
        let mut bytes = self.eat(b'"').then(Vec::new)?;
        loop {
            bytes.push(match self.next()? {
                b'"' => return Some(String::from_utf8_lossy(&bytes).into_owned()),
                b'\\' => self.escape()?,
                plain => plain,
            });
        }
    }

    fn escape(&mut self) -> Option<u8> {
        Some(match self.next()? {
            b'n' => b'\n',
            b't' => b'\t',
            b'r' => b'\r',
            b'a' => 7,
            b'b' => 8,
            b'f' => 12,
            b'v' => 11,
            b'e' => 27,
            first @ b'0'..=b'7' => {
                let mut byte = first - b'0';
                for _ in 0..2 {
                    let Some(digit @ b'0'..=b'7') = self.0.first().copied() else { break };
                    byte = byte << 3 | (digit - b'0');
                    self.next();
                }
                byte
            }
            plain => plain,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_with_named_rows() {
        let line = br#"12^done,T={nr_rows="2",hdr=[],body=[Row={pc="0x10"},Row={pc="32"}]}"#;
        let Record::Result { token: Some(12), fields, .. } = parse_line(line) else { panic!() };
        let numbers: Vec<_> = fields.rows().map(|row| row.number("pc")).collect();
        assert_eq!(numbers, [Some(16), Some(32)]);
    }

    #[test]
    fn the_last_of_two_equal_names_wins() {
        let line = br#"*stopped,CudaFocus={lane="1"},CudaFocus={lane="2"}"#;
        let Record::Notice { fields, .. } = parse_line(line) else { panic!() };
        assert_eq!(fields.get("CudaFocus").number("lane"), Some(2));
    }

    #[test]
    fn octal_escapes_are_bytes_of_utf8() {
        assert_eq!(parse_line(br#"~"\303\251 \"x\"\n""#), Record::Console("é \"x\"\n".into()));
    }

    #[test]
    fn anything_else_is_kept_as_text() {
        let deep = format!("^done,a={}", "[".repeat(100_000));
        for line in ["NVIDIA (R) cuda-gdb", "^done,a=\"cut", "*** error ***, x", &deep] {
            assert_eq!(parse_line(line.as_bytes()), Record::Log(format!("{line}\n")));
        }
    }
}
