//! Types that need no debug information, by the names that C++ and CUDA give them.

use super::{FloatFormat, Kind, Member, Type};
use std::sync::Arc;
use warpdbg_cuda::Space;

impl FloatFormat {
    /// Returns the format and size of a float type. CUDA's small floats are structs, known by name.
    pub fn named(name: &str) -> Option<(Self, u64)> {
        Some(match name {
            "double" => (Self::Double, 8),
            "float" => (Self::Single, 4),
            "__half" | "half" | "_Float16" | "__fp16" => (Self::Half, 2),
            "__nv_bfloat16" | "nv_bfloat16" | "__bf16" => (Self::Bfloat16, 2),
            "__nv_fp8_e4m3" => (Self::Fp8E4m3, 1),
            "__nv_fp8_e5m2" => (Self::Fp8E5m2, 1),
            _ => return None,
        })
    }
}

impl Type {
    pub fn void() -> Arc<Self> {
        Self::new("void", 0, Kind::Void)
    }

    pub fn bool() -> Arc<Self> {
        Self::new("bool", 1, Kind::Bool)
    }

    pub fn integer(size: u64, signed: bool) -> Arc<Self> {
        let name = match size {
            1 => "char",
            2 => "short",
            4 => "int",
            _ => "long long",
        };
        let sign = if signed { "" } else { "unsigned " };
        Self::new(format!("{sign}{name}"), size, Kind::Integer { signed })
    }

    pub fn float() -> Arc<Self> {
        Self::new("float", 4, Kind::Float(FloatFormat::Single))
    }

    pub fn double() -> Arc<Self> {
        Self::new("double", 8, Kind::Float(FloatFormat::Double))
    }

    /// Makes a struct with the first `count` of the members `x`, `y`, `z` and `w`.
    pub fn vector(name: &str, element: &Arc<Self>, count: usize) -> Arc<Self> {
        let member = |(index, name): (usize, &&str)| {
            Member::new(name, element.clone(), index as u64 * element.size)
        };
        let members = ["x", "y", "z", "w"].iter().take(count).enumerate().map(member).collect();
        Self::new(name, element.size * count as u64, Kind::Struct(members))
    }

    /// Parses a built-in type or a pointer in a demangled name. An unknown pointee is `void`.
    pub fn spelled(name: &str) -> Option<Arc<Self>> {
        let words: Vec<_> = name
            .split([' ', '*'])
            .filter(|w| !["", "const", "volatile", "restrict"].contains(w))
            .collect();
        let stars = name.rsplit('>').next().unwrap_or(name).matches('*').count();
        let base = Self::builtin(&words.join(" ")).or((stars > 0).then(Self::void))?;
        Some((0..stars).fold(base, |inner, _| Self::pointer_to(inner, Space::Generic)))
    }

    /// Parses a name such as `unsigned long`, `uint32_t`, `__half` or `float4`.
    pub fn builtin(name: &str) -> Option<Arc<Self>> {
        if let Some((format, size)) = FloatFormat::named(name) {
            return Some(Self::new(name, size, Kind::Float(format)));
        }
        if let Some((size, signed)) = integer_layout(name) {
            return Some(Self::new(name, size, Kind::Integer { signed }));
        }
        match name {
            "void" => Some(Self::void()),
            "bool" => Some(Self::bool()),
            "dim3" => Some(Self::vector(name, &Self::integer(4, false), 3)),
            _ => {
                let element = name.strip_suffix(['1', '2', '3', '4'])?;
                let count = name[element.len()..].parse().ok()?;
                let element = element.replace("longlong", "long");
                let element = match element.strip_prefix('u') {
                    Some(unsigned) => format!("unsigned {unsigned}"),
                    None => element,
                };
                let element = Self::builtin(&element).filter(|ty| !ty.is_aggregate())?;
                Some(Self::vector(name, &element, count))
            }
        }
    }
}

fn integer_layout(name: &str) -> Option<(u64, bool)> {
    if let Some(fixed) = name.strip_suffix("_t") {
        let unsigned = fixed.strip_prefix('u');
        let size = match unsigned.unwrap_or(fixed) {
            "size" => return Some((8, false)),
            "int8" => 1,
            "int16" => 2,
            "int32" => 4,
            "int64" | "intptr" | "ptrdiff" => 8,
            _ => return None,
        };
        return Some((size, unsigned.is_none()));
    }
    let (mut size, mut signed) = (4, true);
    for word in name.split(' ') {
        match word {
            "unsigned" => signed = false,
            "signed" | "int" => {}
            "char" => size = 1,
            "short" => size = 2,
            "long" => size = 8,
            _ => return None,
        }
    }
    Some((size, signed))
}
