//! What an editor is told, as a [golden file](crate::support::golden).

use crate::support::*;

/// One session with the adapter, which notes each request and its answer.
struct Editor<'a> {
    client: Client,
    log: &'a mut String,
}

impl<'a> Editor<'a> {
    /// Starts an adapter, and launches this configuration. Returns the editor and the first stop,
    /// which is null if the launch was refused.
    fn launch(shell: &Shell, log: &'a mut String, mut launch: Value) -> (Self, Value) {
        let mut editor = Self { client: Client::of(shell.command("exec warpdbg \"$@\"")), log };
        let abilities = json!({"adapterID": "warpdbg", "supportsVariableType": true, "supportsVariablePaging": true});
        editor.client.request("initialize", abilities);
        if launch.as_object_mut().unwrap().remove("noSources").is_none() {
            launch["sourceDirs"] = json!(["kernels/samples", "tests/kernels"]);
        }
        editor.log.push('\n');
        let is_ready = editor.ask("launch", launch).get("failure").is_none()
            && editor.ask("configurationDone", json!({})).get("failure").is_none();
        let stop = if is_ready { editor.event("stopped") } else { Value::Null };
        (editor, stop)
    }

    fn ask(&mut self, command: &str, arguments: Value) -> Value {
        let mut response = self.client.response(command, &arguments);
        let answer = match response["success"] == true {
            true => response["body"].take(),
            false => json!({"failure": response["message"]}),
        };
        *self.log += &format!("> {command} {arguments}\n{answer}\n");
        answer
    }

    fn event(&mut self, name: &str) -> Value {
        let body = self.client.event(name);
        *self.log += &format!("< {name} {body}\n");
        body
    }

    fn top_frame(&mut self, stop: &Value) -> Value {
        self.ask("stackTrace", json!({"threadId": stop["threadId"]}))["stackFrames"][0]["id"].take()
    }

    /// Lists the children of a scope or a variable. `page` holds more arguments of the request.
    fn children(&mut self, parent: &Value, mut page: Value) -> Value {
        page["variablesReference"] = parent["variablesReference"].clone();
        self.ask("variables", page)["variables"].take()
    }

    fn evaluate(&mut self, frame: &Value, context: &str, expression: &str) -> Value {
        self.ask(
            "evaluate",
            json!({"expression": expression, "context": context, "frameId": frame}),
        )
    }
}

impl Drop for Editor<'_> {
    /// Notes the console's text last, since its place among the responses varies.
    fn drop(&mut self) {
        self.client.response("disconnect", &json!({}));
        *self.log += &format!("< output {}\n", json!(self.client.output));
    }
}

fn core(name: &str) -> Value {
    json!({"coreFile": format!("tests/fixtures/{name}.nvcudmp.gz")})
}

fn demo(arguments: &str) -> Value {
    json!({"program": "kernels/samples/demo.ptx", "kernel": "score", "cpu": true, "args": arguments, "stopAtEntry": true})
}

fn browse_variables(shell: &Shell, log: &mut String) {
    let (mut editor, stop) = Editor::launch(shell, log, core("net_spill.line31"));
    editor.ask("threads", json!({}));
    let frame = editor.top_frame(&stop);
    let scopes = editor.ask("scopes", json!({"frameId": frame}))["scopes"].take();
    let locals = editor.children(named(&scopes, "Locals"), json!({}));
    editor.children(named(&locals, "tile"), json!({"filter": "indexed", "start": 60, "count": 2}));
    editor.children(named(&locals, "np"), json!({}));
    let slice = editor.evaluate(&frame, "watch", "np->links[1..3]");
    let links = editor.children(&slice, json!({}));
    editor.children(&links[1], json!({}));
    for context in ["hover", "watch", "repl"] {
        for expression in ["early", "late", "absent"] {
            editor.evaluate(&frame, context, expression);
        }
    }
    for command in [
        "attach 7",
        "core-file a",
        "directory a",
        "set substitute-path a b",
        "set args 1",
        "gdb bt",
        "why late",
    ] {
        editor.evaluate(&frame, "repl", command);
    }
    editor.ask("completions", json!({"text": "print ea", "column": 9, "frameId": frame}));
}

fn step_on_the_cpu(shell: &Shell, log: &mut String) {
    let (mut editor, mut stop) = Editor::launch(shell, log, demo("count:256 zeros:32"));
    let source = json!({"path": shell.folder().join("kernels/samples/demo.cu")});
    let breakpoints = json!([{"line": 8, "condition": "value == 5"}]);
    editor.ask("setBreakpoints", json!({"source": source, "breakpoints": breakpoints}));
    for command in ["stepIn", "stepBack", "continue"] {
        editor.ask(command, json!({"threadId": stop["threadId"]}));
        stop = editor.event("stopped");
    }
    let frame = editor.top_frame(&stop);
    let scopes = editor.ask("scopes", json!({"frameId": frame}))["scopes"].take();
    let locals = named(&scopes, "Locals");
    editor.ask(
        "setVariable",
        json!({"variablesReference": locals["variablesReference"], "name": "raised", "value": "6"}),
    );
    editor.children(locals, json!({}));
}

fn get_advice(shell: &Shell, log: &mut String) {
    let (mut editor, stop) = Editor::launch(shell, log, core("reruns_O3.symbols"));
    editor.ask("exceptionInfo", json!({"threadId": stop["threadId"]}));
    drop(editor);
    let mut without_sources = core("net_G.line12");
    without_sources["noSources"] = true.into();
    let (mut editor, stop) = Editor::launch(shell, log, without_sources);
    editor.top_frame(&stop);
    drop(editor);
    for refused in [
        json!({"program": "tests/fixtures/format1.wdr"}),
        json!({"coreFile": "tests/fixtures/format1.wdr"}),
        json!({"program": "/bin/true", "debuggerPath": "/no/cuda-gdb"}),
        demo("count:256"),
    ] {
        Editor::launch(shell, log, refused);
    }
}

#[test]
fn an_editor_is_told_the_same() {
    let (shell, mut log) = (Shell::without_toolkit(), String::new());
    for conversation in [browse_variables, step_on_the_cpu, get_advice] {
        conversation(&shell, &mut log);
    }
    // The adapter may number its handles as it likes. Only 0 has a meaning: no children.
    let handle =
        regex::Regex::new(r#""(variablesReference|sourceReference|frameId|id)":[1-9]\d*"#).unwrap();
    golden::compare(&shell, &[("dap.txt", handle.replace_all(&log, r#""$1":N"#).into())]);
}
