//! The Python frames of the calling thread.
//!
//! Libraries let go of the interpreter's lock before they launch, and to take it here could
//! deadlock. A thread's own frames stand still while it is in C, so we read them without it, and
//! call only functions that neither allocate nor count references.
//!
//! The exception is the interpreter's end, when the main thread frees the frames of daemon threads.
//! So other threads copy each frame by a system call, which cannot crash, and trust the copy only if
//! the end has still not begun. The code objects that it names are then never freed, since Python
//! does not drop the references of such frames.

use crate::driver;
use crate::log::Frame;
use crate::system::{self, RTLD_DEFAULT};
use std::ffi::CStr;
use std::sync::OnceLock;

const MAX_FRAMES: usize = 64;
/// `PyTypeObject::tp_members`
const MEMBERS_AT: usize = 240;
/// The size of a `PyMemberDef`.
const MEMBER_BYTES: usize = 40;
const MEMBER_OFFSET_AT: usize = 16;

/// The most words that are read of a frame, in any version.
const FRAME_WORDS: usize = 13;

/// The offsets in one Python version's structs.
struct Layout {
    /// The offsets of the pointers that lead from the thread state to its innermost frame.
    to_frame: &'static [usize],
    /// How much of a frame the agent and the functions that it calls read.
    frame_bytes: usize,
    previous: usize,
    code: usize,
    instruction: Instruction,
}

enum Instruction {
    /// An `int` at this offset counts instructions of two bytes.
    Index(usize),
    /// A pointer at the first offset leads into the code, whose instructions start at the second.
    Pointer(usize, usize),
    /// `PyUnstable_InterpreterFrame_GetLasti` returns the position.
    Asked,
}

fn layout(version: &str) -> Option<Layout> {
    let layout = |to_frame, frame_bytes, previous, code, instruction| Layout {
        to_frame,
        frame_bytes,
        previous,
        code,
        instruction,
    };
    let minor = version.strip_prefix("3.").filter(|_| !version.contains("free-threading"))?;
    Some(match minor.split('.').next()? {
        "10" => layout(&[24], 104, 24, 32, Instruction::Index(96)),
        "11" => layout(&[56, 8], 64, 48, 32, Instruction::Pointer(56, 184)),
        "12" => layout(&[56, 0], 64, 8, 0, Instruction::Asked),
        "13" | "14" => layout(&[72], 64, 8, 0, Instruction::Asked),
        _ => return None,
    })
}

struct Interpreter {
    layout: Layout,
    code_type: usize,
    /// Offsets in a code object.
    file_at: usize,
    name_at: usize,
    this_thread: usize,
    is_finalizing: usize,
    instruction_of: Option<usize>,
    line_of: usize,
    length_of: usize,
    character_of: usize,
}

/// # Safety
/// There must be a word at the address.
unsafe fn word(address: usize) -> usize {
    // SAFETY: as the caller promises.
    unsafe { *(address as *const usize) }
}

impl Interpreter {
    fn find() -> Option<Self> {
        let symbol = |name: &CStr| system::symbol(RTLD_DEFAULT, name);
        // A build that traces references has other layouts.
        symbol(c"_Py_PrintReferences").is_none().then_some(())?;
        // SAFETY: it takes nothing, and gives a static string.
        let version = unsafe {
            system::text(std::mem::transmute::<usize, extern "C" fn() -> usize>(symbol(
                c"Py_GetVersion",
            )?)())
        };
        let (layout, code_type) = (layout(&version)?, symbol(c"PyCode_Type")?);
        // SAFETY: a type's members end with one that has no name.
        let member = |name| unsafe {
            let all = (word(code_type + MEMBERS_AT)..).step_by(MEMBER_BYTES);
            let found =
                all.take_while(|&at| word(at) != 0).find(|&at| system::text(word(at)) == name)?;
            Some(word(found + MEMBER_OFFSET_AT))
        };
        Some(Self {
            layout,
            code_type,
            file_at: member("co_filename")?,
            name_at: member("co_name")?,
            this_thread: symbol(c"PyGILState_GetThisThreadState")?,
            is_finalizing: symbol(c"Py_IsFinalizing").or_else(|| symbol(c"_Py_IsFinalizing"))?,
            instruction_of: symbol(c"PyUnstable_InterpreterFrame_GetLasti"),
            line_of: symbol(c"PyCode_Addr2Line")?,
            length_of: symbol(c"PyUnicode_GetLength")?,
            character_of: symbol(c"PyUnicode_ReadChar")?,
        })
    }

    /// Copies the start of one of this thread's structs. `None` if the interpreter may have freed it.
    ///
    /// # Safety
    /// `address` must come from this thread's state, or from an earlier copy.
    unsafe fn copy(
        &self,
        address: usize,
        size: usize,
        is_main_thread: bool,
    ) -> Option<[usize; FRAME_WORDS]> {
        let mut words = [0_usize; FRAME_WORDS];
        // SAFETY: the words have room for `size` bytes, and the main thread frees its own frames.
        unsafe {
            let bytes = std::slice::from_raw_parts_mut(words.as_mut_ptr().cast::<u8>(), size);
            if is_main_thread {
                bytes.copy_from_slice(std::slice::from_raw_parts(address as *const u8, size));
                return Some(words);
            }
            (system::copy_from(address, bytes) && driver::invoke(self.is_finalizing, &[]) == 0)
                .then_some(words)
        }
    }

    /// Returns where a frame stands, or `None` if it runs no Python code.
    unsafe fn position(&self, frame: usize) -> Option<Position> {
        // SAFETY: the caller gives a copy of a frame of this thread. From 3.14 on, the low bits are a tag.
        unsafe {
            let code = Some(word(frame + self.layout.code) & !3)
                .filter(|&code| code != 0 && word(code + 8) == self.code_type)?;
            let offset = match self.layout.instruction {
                Instruction::Index(at) => word(frame + at) as i32 * 2,
                Instruction::Pointer(at, start) => {
                    word(frame + at).wrapping_sub(code + start) as i32
                }
                Instruction::Asked => driver::invoke(self.instruction_of?, &[frame]) as i32,
            };
            Some(Position {
                code,
                offset,
                file: word(code + self.file_at),
                name: word(code + self.name_at),
            })
        }
    }

    /// # Safety
    /// `string` must be a live `str`.
    unsafe fn text(&self, string: usize) -> String {
        // SAFETY: as the caller promises, and each index is within its length.
        unsafe {
            let character = |index| driver::invoke(self.character_of, &[string, index as usize]);
            let all = (0..driver::invoke(self.length_of, &[string])).map(character);
            all.map(|code| char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
        }
    }
}

fn interpreter() -> Option<&'static Interpreter> {
    static FOUND: OnceLock<Option<Interpreter>> = OnceLock::new();
    // The search is outside the lock, since the loader may be waiting for this thread.
    FOUND
        .get()
        .unwrap_or_else(|| {
            let found = Interpreter::find();
            FOUND.get_or_init(|| found)
        })
        .as_ref()
}

/// Where a Python frame stands. The names tell a code object from a later one at its address.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Position {
    code: usize,
    offset: i32,
    file: usize,
    name: usize,
}

/// Returns where each Python frame of this thread stands, innermost first.
pub fn positions() -> Vec<Position> {
    let Some(python) = interpreter() else { return Vec::new() };
    // SAFETY: it takes nothing, and needs no lock.
    let thread =
        unsafe { std::mem::transmute::<usize, extern "C" fn() -> usize>(python.this_thread)() };
    if thread == 0 {
        return Vec::new();
    }
    thread_local! {
        static IS_MAIN_THREAD: bool = system::thread_id() == std::process::id();
    }
    let (layout, is_main_thread) = (&python.layout, IS_MAIN_THREAD.with(|is_main| *is_main));
    // SAFETY: the layout is this version's, and the structs are this thread's own.
    let copy = |address: usize, size| unsafe {
        (address != 0).then(|| python.copy(address, size, is_main_thread))?
    };
    let follow = |address: usize, offset: &usize| Some(copy(address, offset + 8)?[offset / 8]);
    let innermost = layout.to_frame.iter().try_fold(thread, follow);
    let frames = std::iter::successors(
        innermost.and_then(|frame| copy(frame, layout.frame_bytes)),
        |frame| copy(frame[layout.previous / 8], layout.frame_bytes),
    );
    let mut all = Vec::with_capacity(MAX_FRAMES / 4);
    // SAFETY: as above.
    all.extend(
        frames
            .take(MAX_FRAMES)
            .filter_map(|frame| unsafe { python.position(frame.as_ptr() as usize) }),
    );
    all
}

impl Position {
    /// Looks up this position's function, file and line. Its frame must still be running.
    pub fn frame(&self) -> Frame {
        // SAFETY: the frame keeps its code, and that its names.
        let describe = |python: &Interpreter| unsafe {
            let line = driver::invoke(python.line_of, &[self.code, self.offset as usize]) as i32;
            Frame {
                function: python.text(self.name),
                file: python.text(self.file),
                line: line.max(0) as u32,
                ..Frame::default()
            }
        };
        interpreter().map(describe).unwrap_or_default()
    }
}
