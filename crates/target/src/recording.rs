//! The recording file, as `docs/recordings.md` specifies it.

use crate::{Chunk, Image, Machine, Modules, SavedWarp, Snapshot, Sources};
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::io;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use warpdbg_dwarf::bytes::Cursor;
use warpdbg_report::{Error, FileProblem, Result};
use warpdbg_system::files::OutputFile;

const MAGIC: &[u8] = b"warpdbg recording\n";
const VERSION: u32 = 1;
/// The most that all the entries of a recording may unpack to.
const MAX_UNPACKED_BYTES: u64 = 8 << 30;

#[derive(Serialize, Deserialize)]
enum Entry {
    Cubin(Vec<u8>),
    Source {
        path: String,
        text: String,
    },
    /// `unchanged` lists the memory chunks of the step before that this one has too.
    Step {
        saved: SavedWarp,
        unchanged: Vec<usize>,
    },
}

/// The steps of a recording's file.
pub struct Recording {
    pub steps: Vec<Snapshot>,
    /// The file's end is missing or damaged.
    pub cut_short: bool,
}

/// Reads up to the last whole entry. The sources in it are added to `sources`.
pub fn read(name: &Path, file: &[u8], sources: &Arc<Sources>) -> Result<Recording> {
    let refuse = |problem| Error::bad_file(name, problem);
    let mut input =
        Cursor(file.strip_prefix(MAGIC).ok_or_else(|| refuse(FileProblem::NotRecording))?);
    if let Some(newer) = input.u32().filter(|&version| version > VERSION) {
        return Err(refuse(FileProblem::NewerRecording(newer)));
    }
    let (mut steps, mut modules, mut allowance) =
        (Vec::new(), Modules::default(), MAX_UNPACKED_BYTES);
    let mut cut_short = false;
    while !input.is_empty() && !cut_short {
        match read_entry(&mut input, &mut allowance) {
            Some(Entry::Cubin(cubin)) => {
                let image = Image::parse(cubin, sources.reader());
                image.iter().for_each(|image| sources.check_against(image, None));
                modules.0.extend(image);
            }
            Some(Entry::Source { path, text }) => sources.embed(path.into(), &text),
            Some(Entry::Step { mut saved, unchanged }) => {
                let before = steps.last().map_or(&[][..], |step: &Snapshot| &step.saved.memory);
                let kept =
                    unchanged.iter().filter_map(|&index| before.get(index)).take(before.len());
                saved.memory.extend(kept.cloned());
                steps.push(Snapshot { saved, modules: modules.clone() });
            }
            None => cut_short = true,
        }
    }
    if steps.is_empty() {
        Err(refuse(FileProblem::EmptyRecording))
    } else {
        Ok(Recording { steps, cut_short })
    }
}

fn read_entry(input: &mut Cursor<'_>, allowance: &mut u64) -> Option<Entry> {
    let length = input.u32()?;
    let mut bytes = Vec::new();
    GzDecoder::new(input.take(length as usize)?).take(*allowance).read_to_end(&mut bytes).ok()?;
    *allowance -= bytes.len() as u64;
    postcard::from_bytes(&bytes).ok()
}

/// Writes each step as it comes, so that a crash loses at most the last.
pub struct Writer {
    path: PathBuf,
    file: OutputFile,
    sources: Arc<Sources>,
    images: Vec<Arc<Image>>,
    files: HashSet<PathBuf>,
    /// The last step's chunks, in the order in which a reader has them.
    memory: Vec<Chunk>,
    pub steps: usize,
}

impl Writer {
    pub fn create(path: &Path, sources: Arc<Sources>) -> Result<Self> {
        let mut file = OutputFile::reserve(path)?;
        file.write_all(&[MAGIC, &VERSION.to_le_bytes()].concat())
            .map_err(Error::file("write", path))?;
        Ok(Self {
            path: path.to_owned(),
            file,
            sources,
            images: Vec::new(),
            files: HashSet::new(),
            memory: Vec::new(),
            steps: 0,
        })
    }

    pub fn add(&mut self, snapshot: &Snapshot) -> Result<()> {
        for image in &snapshot.modules.0 {
            if !self.images.iter().any(|written| Arc::ptr_eq(written, image)) {
                self.write(&Entry::Cubin(image.cubin.clone()))?;
                self.images.push(image.clone());
            }
        }
        let lanes = snapshot.saved.lanes.iter();
        let returns = lanes.clone().flat_map(|lane| &lane.state).flat_map(|state| &state.returns);
        let places: HashSet<_> =
            lanes.map(|lane| lane.pc).chain(returns.map(|pc| pc.previous())).collect();
        for pc in places {
            let Some(function) = snapshot.image_at(pc).and_then(|i| i.module.function_at(pc))
            else {
                continue;
            };
            for line in function.frames(function.offset(pc)).iter().flat_map(|frame| &frame.line) {
                if self.files.insert(line.file.path.clone())
                    && let Some(source) = self.sources.find_trusted(&line.file)
                {
                    let path = line.file.path.to_string_lossy().into_owned();
                    self.write(&Entry::Source { path, text: source.text.to_string() })?;
                }
            }
        }
        let mut saved = snapshot.saved.clone();
        let unchanged =
            (0..self.memory.len()).filter(|&index| saved.memory.contains(&self.memory[index]));
        let unchanged: Vec<_> = unchanged.collect();
        saved.memory.retain(|chunk| !self.memory.contains(chunk));
        let kept = unchanged.iter().map(|&index| &self.memory[index]);
        self.memory = saved.memory.iter().chain(kept).cloned().collect();
        self.write(&Entry::Step { saved, unchanged })?;
        self.steps += 1;
        Ok(())
    }

    fn write(&mut self, entry: &Entry) -> Result<()> {
        let mut write = || {
            let mut packer = GzEncoder::new(Vec::new(), Compression::default());
            packer.write_all(&postcard::to_stdvec(entry).map_err(io::Error::other)?)?;
            let packed = packer.finish()?;
            let length = u32::try_from(packed.len()).map_err(io::Error::other)?;
            self.file.write_all(&[&length.to_le_bytes()[..], &packed].concat())
        };
        write().map_err(Error::file("write", &self.path))
    }
}
