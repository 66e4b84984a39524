//! What is known of a kernel's parameters: from debug information, its mangled name, or its PTX.

use crate::Argument;
use crate::usage::{Usage, Usages};
use std::sync::Arc;
use warpdbg_cuda::Space;
use warpdbg_dwarf::Function;
use warpdbg_ptx::Layout;
use warpdbg_source::names;
use warpdbg_source::types::{Kind, Type};

/// The problem with a struct whose type is not in the debug information.
pub(crate) const NO_MEMBERS: &str =
    "has a type whose members this file does not describe; name the .cu file, or a -G build";

/// One parameter of a kernel.
pub(crate) struct Parameter {
    pub name: String,
    pub ty: Option<Arc<Type>>,
    pub size: u64,
    /// How the kernel's code uses the parameter's own value.
    pub value_usages: Vec<Usage>,
    /// How the kernel's code uses the memory that the parameter points to.
    pub memory_usages: Vec<Usage>,
}

/// Returns the parameters of `kernel`. Its PTX, where there is some, shows how they are used.
pub(crate) fn of(kernel: &Function, ptx: Option<(&Layout, &Usages)>) -> Vec<Parameter> {
    let count = kernel.parameters.len();
    let mut declared: Vec<_> =
        kernel.variables().iter().filter(|v| v.is_parameter && !kernel.is_inlined(v)).collect();
    // A parameter without a name has no entry, and the others could then be mistaken for it.
    if declared.len() != count {
        declared.clear();
    }
    let spelled = names::parameter_types(&kernel.symbol).filter(|all| all.len() == count);
    let parameter = |(index, place): (usize, &warpdbg_dwarf::Parameter)| {
        let mangled =
            || Type::spelled(&spelled.as_ref()?[index]).filter(|ty| ty.size == place.size);
        let usages = ptx.and_then(|(layout, usages)| {
            let address = *layout.parameters().get(index)?;
            Some((usages.of_value(address), usages.in_memory(address)))
        });
        let (value_usages, memory_usages) = usages.unwrap_or_default();
        let (name, ty) = declared
            .get(index)
            .map(|parameter| (parameter.name.clone(), parameter.ty.clone()))
            .unzip();
        Parameter {
            name: name.unwrap_or(format!("arg{index}")),
            ty: ty.or_else(mangled),
            size: place.size,
            value_usages,
            memory_usages,
        }
    };
    kernel.parameters.iter().enumerate().map(parameter).collect()
}

impl Parameter {
    /// Describes a member of an argument as if it were a parameter itself.
    pub fn member(name: &str, ty: &Arc<Type>) -> Self {
        let (value_usages, memory_usages) = Default::default();
        Self { name: name.into(), ty: Some(ty.clone()), size: ty.size, value_usages, memory_usages }
    }

    pub fn declaration(&self) -> String {
        match &self.ty {
            Some(ty) => ty.declaration(&self.name),
            None => format!("{} of {} bytes", self.name, self.size),
        }
    }

    /// Returns the parameter's type. Where the code does not say, `argument` decides.
    pub fn type_for(&self, argument: &Argument) -> Result<Arc<Type>, String> {
        Ok(match (&self.ty, argument, self.size) {
            (Some(ty), ..) => ty.clone(),
            (None, Argument::List(_), _) => return Err(NO_MEMBERS.into()),
            (None, Argument::Scalar(_), 4) if self.value_usages == [Usage::Float(4)] => {
                Type::float()
            }
            (None, Argument::Scalar(_), 8) if self.value_usages == [Usage::Float(8)] => {
                Type::double()
            }
            (None, Argument::Scalar(text), _)
                if self.value_usages == [Usage::Integer(self.size)] =>
            {
                Type::integer(self.size, text.starts_with('-'))
            }
            (None, Argument::Npy(_), 8) => Type::pointer_to(Type::void(), Space::Generic),
            (None, Argument::Scalar(text), 1 | 2 | 4 | 8) if text.parse::<i128>().is_ok() => {
                Type::integer(self.size, text.starts_with('-'))
            }
            (None, Argument::Scalar(_), 1) => Type::bool(),
            (None, Argument::Scalar(_), 4) => Type::float(),
            (None, Argument::Scalar(_), 8) => Type::double(),
            (None, _, 8) => {
                return Err("has no type in this file, so a buffer must be a .npy file".into());
            }
            (None, ..) => Type::new("unknown", self.size, Kind::Unsupported),
        })
    }
}
