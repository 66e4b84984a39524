pub fn serve(
    _: std::io::Stdin,
    _: std::io::Stdout,
    _: warpdbg_debugger::Options,
    _: &warpdbg_debugger::events::Signals,
) {
}
