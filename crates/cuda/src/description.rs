//! What a Python framework knows of a launch, and its code does not tell.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::Range;

/// PyTorch and CuPy start each block of a pool at a multiple of this, so the bytes up to that are nobody's.
pub const POOL_ALIGNMENT: u64 = 512;

/// The agent logs this as JSON, and captures store its fields in this order.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LaunchDescription {
    pub tensors: Vec<Tensor>,
    /// All of a Triton kernel's parameters, or none.
    pub parameters: Vec<NamedParameter>,
    pub twin: Option<TritonTwin>,
}

/// The tensor that a pointer among the arguments leads to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tensor {
    pub address: u64,
    /// The memory that the tensor is a view of, all of which a kernel may use.
    pub storage: Range<u64>,
    /// What the Python code calls it.
    pub name: Option<String>,
    /// `None` if only the allocator knows the tensor, or if several views start at its address.
    pub elements: Option<TensorElements>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorElements {
    /// The name that PyTorch and NumPy have for the type.
    pub dtype: String,
    pub shape: Vec<u64>,
    /// The distance in bytes from one index to the next, in each dimension.
    pub strides: Vec<i64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedParameter {
    pub name: String,
    /// The type as C++ writes it, if there is one.
    #[serde(rename = "type")]
    pub type_name: Option<String>,
}

/// The build of a Triton kernel that keeps its variables.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TritonTwin {
    /// The twin is in the user's cache under this key, and has yet to be compiled.
    Key(String),
    Ptx(String),
    /// There is no twin. The text completes "…, since".
    Missing(String),
}

impl LaunchDescription {
    /// Returns the tensor that starts at an address.
    pub fn tensor_at(&self, address: u64) -> Option<&Tensor> {
        self.tensors.iter().find(|tensor| tensor.address == address)
    }

    /// Cuts a framework's pool into the storages of these tensors, and what lies between them. Each
    /// piece comes with whether it is a storage.
    pub fn pieces_of(&self, pool: Range<u64>) -> Vec<(Range<u64>, bool)> {
        let is_inside =
            |it: &&Range<u64>| pool.start <= it.start && it.start < it.end && it.end <= pool.end;
        let storages = self.tensors.iter().map(|tensor| &tensor.storage).filter(is_inside);
        let mut storages = Vec::from_iter(storages.cloned());
        storages.sort_by_key(|it| (it.start, std::cmp::Reverse(it.end)));
        // Two frameworks can each have a view of one storage.
        storages.dedup_by(|later, earlier| {
            let overlaps = later.start < earlier.end;
            earlier.end = earlier.end.max(if overlaps { later.end } else { 0 });
            overlaps
        });
        let (mut pieces, mut free) = (Vec::new(), pool.start);
        for storage in storages {
            pieces.extend((free < storage.start).then_some((free..storage.start, false)));
            free = storage.end.next_multiple_of(POOL_ALIGNMENT);
            pieces.push((storage, true));
        }
        pieces.extend((free < pool.end).then_some((free..pool.end, false)));
        pieces
    }
}

impl Tensor {
    /// Says what this is to a kernel's parameter, as in `Python's b, a float16[208, 512]`.
    pub fn in_words(&self, parameter: &str) -> Option<String> {
        let elements = self.elements.as_ref()?;
        let name = self.name.iter().filter(|name| *name != parameter);
        let article = if elements.dtype.starts_with('i') { "an" } else { "a" };
        Some(format!(
            "{}{article} {elements}",
            String::from_iter(name.map(|it| format!("Python's {it}, ")))
        ))
    }
}

impl TensorElements {
    /// Returns the C++ type of an element.
    pub fn type_name(&self) -> String {
        match &*self.dtype {
            "float16" => "__half".to_owned(),
            "bfloat16" => "__nv_bfloat16".to_owned(),
            "float32" => "float".to_owned(),
            "float64" => "double".to_owned(),
            "float8_e4m3fn" => "__nv_fp8_e4m3".to_owned(),
            "float8_e5m2" => "__nv_fp8_e5m2".to_owned(),
            "complex64" => "float2".to_owned(),
            "complex128" => "double2".to_owned(),
            "bool" => "bool".to_owned(),
            integer => format!("{integer}_t"),
        }
    }

    /// Returns the indices of the element that starts at an offset. Only the outermost can be too
    /// large, so there is none in a gap between rows, or before the first.
    pub fn index_at(&self, offset: i64) -> Option<Vec<u64>> {
        let mut axes = Vec::from_iter(self.strides.iter().zip(&self.shape).enumerate());
        axes.retain(|(_, (stride, length))| **length > 1 && **stride != 0);
        axes.sort_by_key(|(_, (stride, _))| std::cmp::Reverse(**stride));
        let (mut index, mut rest) = (vec![0; self.shape.len()], u64::try_from(offset).ok()?);
        for (rank, (axis, (stride, length))) in axes.into_iter().enumerate() {
            let stride = u64::try_from(*stride).ok()?;
            index[axis] = Some(rest / stride).filter(|at| rank == 0 || at < length)?;
            rest %= stride;
        }
        (rest == 0 && !index.is_empty()).then_some(index)
    }

    /// Does as [`Self::index_at`], but takes the element just after the last for a part of the last
    /// row, as an index that is one too large makes it.
    pub fn index_in_rows(&self, offset: i64) -> Option<Vec<u64>> {
        let before = self.strides.last().and_then(|stride| offset.checked_sub(*stride));
        let is_last =
            |index: &Vec<u64>| index.iter().map(|at| at + 1).eq(self.shape.iter().copied());
        let Some(mut index) = before.and_then(|it| self.index_at(it)).filter(is_last) else {
            return self.index_at(offset);
        };
        *index.last_mut()? += 1;
        Some(index)
    }
}

/// Writes the type as in `bfloat16[6, 100]`.
impl fmt::Display for TensorElements {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn floats(shape: &[u64], strides: &[i64]) -> TensorElements {
        TensorElements { dtype: "float32".into(), shape: shape.into(), strides: strides.into() }
    }

    #[test]
    fn an_offset_gives_the_indices_in_any_layout() {
        let rows = floats(&[6, 100], &[400, 4]);
        assert_eq!(rows.index_at(4 * 205), Some(vec![2, 5]));
        assert_eq!(rows.index_at(4 * 600), Some(vec![6, 0]));
        assert_eq!(rows.index_in_rows(4 * 600), Some(vec![5, 100]));
        assert_eq!([rows.index_at(-4), rows.index_at(6)], [None, None]);
        assert_eq!(floats(&[100, 6], &[4, 400]).index_at(4 * 205), Some(vec![5, 2]));
        let window = floats(&[6, 10], &[400, 4]);
        assert_eq!([window.index_at(436), window.index_at(440)], [Some(vec![1, 9]), None]);
    }

    #[test]
    fn a_pool_is_cut_around_its_tensors() {
        let tensor = |storage: Range<u64>| Tensor {
            address: storage.start,
            storage,
            name: None,
            elements: None,
        };
        let tensors =
            [2048..2560, 1024..1100, 2048..2100, 2560..2600, 9000..9100].map(tensor).into();
        assert_eq!(
            LaunchDescription { tensors, ..Default::default() }.pieces_of(0..4096),
            [
                (0..1024, false),
                (1024..1100, true),
                (1536..2048, false),
                (2048..2560, true),
                (2560..2600, true),
                (3072..4096, false)
            ]
        );
    }
}
