//! Source files, and how the headers of the CUDA toolkit and the compiler are told from a user's.
//!
//! Only the path is used, since a dump may come from another machine. Projects have folders such as
//! `cuda/include` too, so a folder's name counts only where installers put things. Anywhere else, a
//! file must also be named like one of the toolkit's.

use std::path::PathBuf;
use std::sync::Arc;

/// Runs of folders that only an installation has. `*` stands for any text within one name.
const INSTALLATIONS: [&str; 12] = [
    "/usr/include",
    "/usr/lib",
    "/usr/local/cuda*/include",
    "/opt/cuda*/include",
    "sysroot/usr/include",
    "targets/*-linux/include",
    "*-packages/nvidia/*/include",
    "backends/nvidia/include",
    "include/c++",
    "lib/clang/*/include",
    "lib/gcc/*/*/include",
    "tmpxft_*",
];

/// The toolkit's libraries, as they lie in its `include` folder. A project's own copy of one counts
/// as the project's code.
const LIBRARIES: [&str; 8] =
    ["cccl", "cooperative_groups", "crt", "cub", "cuda/std", "cuda/__*", "nv", "thrust"];

/// The toolkit's headers that hold device code, without their extensions.
const HEADERS: &str = "cooperative_groups cuComplex cuda_awbarrier cuda_awbarrier_helpers \
    cuda_awbarrier_primitives cuda_bf16 cuda_device_runtime_api cuda_fp16 cuda_fp4 cuda_fp6 cuda_fp8 \
    cuda_pipeline cuda_pipeline_helpers cuda_pipeline_primitives cuda_runtime cuda_runtime_api \
    curand_discrete curand_discrete2 curand_kernel curand_lognormal curand_mtgp32_kernel \
    curand_normal curand_normal_static curand_philox4x32_x curand_poisson curand_uniform \
    device_atomic_functions sm_*_atomic_functions sm_*_intrinsics surface_indirect_functions \
    texture_indirect_functions vector_functions vector_types crt/common_functions \
    crt/device_double_functions crt/device_fp128_functions crt/device_functions crt/host_runtime \
    crt/math_functions crt/mma crt/sm_*_rt";

/// A source file, as debug information names it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct SourceFile {
    pub path: PathBuf,
    /// The file's size when it was compiled, if the compiler recorded that.
    pub size: Option<u64>,
}

/// A line of a source file, counted from 1.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct SourceLine {
    pub file: Arc<SourceFile>,
    pub line: u32,
}

impl SourceFile {
    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Returns whether the file belongs to the CUDA toolkit, the compiler or the system.
    pub fn is_system_header(&self) -> bool {
        let path = self.path.with_extension("");
        let path = path.to_string_lossy();
        // nvcc names its headers by way of `bin/..`.
        let mut parts = Vec::new();
        for part in path.split('/') {
            match part {
                ".." if parts.len() > 1 => drop(parts.pop()),
                "" | "." if !parts.is_empty() => {}
                _ => parts.push(part),
            }
        }
        (0..parts.len()).map(|start| &parts[start..]).any(|rest| {
            let is_header = |header: &str| {
                rest.len() == header.split('/').count() + 1 && starts_with(&rest[1..], header)
            };
            let is_library = |library: &&str| starts_with(&rest[2..], library);
            INSTALLATIONS.iter().any(|folders| starts_with(rest, folders))
                || (rest[0] == "include" && HEADERS.split(' ').any(is_header))
                || (starts_with(rest, "cuda*/include")
                    && rest.len() > 3
                    && LIBRARIES.iter().any(is_library))
        })
    }
}

fn starts_with(parts: &[&str], pattern: &str) -> bool {
    let mut parts = parts.iter();
    pattern.split('/').all(|wanted| {
        parts.next().is_some_and(|part| match wanted.split_once('*') {
            Some((start, end)) => part.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
            None => *part == wanted,
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_system(path: &str) -> bool {
        SourceFile { path: path.into(), size: None }.is_system_header()
    }

    #[test]
    fn installed_headers_are_the_systems() {
        for path in [
            "/usr/local/cuda/bin/../targets/x86_64-linux/include/cuda_fp16.hpp",
            "/usr/local/cuda-12.4/bin/..//include/anything.h",
            "/usr/include/c++/12/bits/move.h",
            "/env/lib/python3.12/site-packages/nvidia/cu13/include/cuda_fp8.hpp",
            "/env/include/crt/math_functions.hpp",
            "/sw/cuda/include/sm_30_intrinsics.hpp",
            "/sw/cuda/include/cooperative_groups/details/sync.h",
            "/llvm/lib/clang/18/include/__clang_cuda_math.h",
            "/tmp/tmpxft_0000_0-6_k.cudafe1.stub.c",
        ] {
            assert!(is_system(path), "{path}");
        }
    }

    #[test]
    fn a_projects_folders_may_have_the_same_names() {
        for path in [
            "/home/ada/solver/cuda/include/look.cuh",
            "/home/ada/solver/cuda/include/cuda_utils.h",
            "cuda/include/kernels/scan.cuh",
            "/home/ada/solver/include/crt/residues.cuh",
            "/home/ada/solver-linux/include/look.cuh",
            "/home/ada/stage/usr/include/look.cuh",
            "/usr/local/cuda/samples/scan.cu",
        ] {
            assert!(!is_system(path), "{path}");
        }
    }
}
