//! The [golden files](crate::support::golden) that need cuda-gdb or nvdisasm.

use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![&[Need::Release("cuda-gdb", "13.2"), Need::Tool("nvcc")]; golden_host]
}

fn golden_host() {
    let shell = Shell::new();
    shell.link("client", &*FAKE_CLIENT);
    shell.link("scopes", build("scopes.c", "-g"));
    shell.link("strings", build("strings.c", "-g"));
    shell.link("stream_race", build("stream_race.cu", DEBUG));
    shell.link("tour", build("tour.cu", DEBUG));
    golden::check("host", &shell);
}
