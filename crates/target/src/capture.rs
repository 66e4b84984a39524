//! The capture file, as `docs/captures.md` specifies it.

use crate::GpuLaunch;
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use std::io;
use std::io::{Read, Write};
use std::ops::Range;
use std::path::Path;
use warpdbg_dwarf::bytes::Cursor;
use warpdbg_report::{Error, FileProblem, Result};
use warpdbg_system::files;

const MAGIC: &[u8] = b"warpdbg capture\n";
const VERSION: u32 = 4;
/// The most that a capture may unpack to.
pub const MAX_CAPTURE_BYTES: u64 = 64 << 30;

#[derive(Serialize, Deserialize)]
pub struct Header {
    pub launch: GpuLaunch,
    /// The rank of the only block whose memory is held, unless all is.
    pub block: Option<u64>,
    /// The path and the text of each source file.
    pub sources: Vec<(String, String)>,
    /// The name and the addresses of each region of memory. Their bytes follow the header.
    pub regions: Vec<(String, Range<u64>)>,
}

/// One launch with its code and its memory, as a file holds it.
pub struct Capture {
    pub header: Header,
    /// The addresses of the regions from which a framework cuts its arrays. Version 1 has none.
    pub pools: Vec<u64>,
    /// The contents of each region.
    pub bytes: Vec<Vec<u8>>,
}

impl Capture {
    pub fn read(path: &Path, file: &[u8]) -> Result<Self> {
        let refuse = |problem| Error::bad_file(path, problem);
        let rest = file.strip_prefix(MAGIC);
        let mut input = Cursor(rest.ok_or(refuse(FileProblem::NotCapture))?);
        let version = input.u32();
        if let Some(newer) = version.filter(|&version| version > VERSION) {
            return Err(refuse(FileProblem::NewerCapture(newer)));
        }
        let mut input = GzDecoder::new(input.0).take(MAX_CAPTURE_BYTES);
        let mut take = |size: u64| {
            let mut bytes = Vec::new();
            input.by_ref().take(size).read_to_end(&mut bytes).ok()?;
            (bytes.len() as u64 == size).then_some(bytes)
        };
        let mut read = || {
            let size = Cursor(&take(8)?).u64()?;
            let fields = take(size)?;
            let (mut header, rest): (Header, _) = postcard::take_from_bytes(&fields).ok()?;
            if !warpdbg_dwarf::is_loaded(&header.launch.cubin) {
                header.launch.placed.clone_from(&header.regions);
            }
            let pools;
            (pools, header.launch.cluster, header.launch.description) = match version? {
                1 => (Vec::new(), None, None),
                2 => (postcard::from_bytes(rest).ok()?, None, None),
                3 => postcard::from_bytes(rest)
                    .map(|(pools, cluster)| (pools, cluster, None))
                    .ok()?,
                _ => postcard::from_bytes(rest).ok()?,
            };
            let all = header.regions.iter().map(|(_, at)| take(at.end.checked_sub(at.start)?));
            Some(Self { bytes: all.collect::<Option<_>>()?, header, pools })
        };
        // The checksum comes at the end.
        let found = read().filter(|_| matches!(input.read(&mut [0]), Ok(0)));
        found.ok_or_else(|| refuse(FileProblem::DamagedCapture))
    }

    /// Returns a page of memory if any region touches it. Zeros stand for what lies beside the
    /// regions.
    pub fn page(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        let mut page = None;
        for ((_, at), bytes) in self.header.regions.iter().zip(&self.bytes) {
            let (start, end) =
                (at.start.max(address), at.end.min(address.checked_add(size as u64)?));
            if start < end {
                let part = |from: u64| (start - from) as usize..(end - from) as usize;
                let page = page.get_or_insert_with(|| vec![0; size]);
                page[part(address)].copy_from_slice(&bytes[part(at.start)]);
            }
        }
        page
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        files::replace(path, |file| {
            file.write_all(&[MAGIC, &VERSION.to_le_bytes()].concat())?;
            let GpuLaunch { cluster, description, .. } = &self.header.launch;
            let fields = (&self.header, &self.pools, cluster, description);
            let header = postcard::to_stdvec(&fields).map_err(io::Error::other)?;
            let mut packer = GzEncoder::new(file, Compression::fast());
            packer.write_all(&(header.len() as u64).to_le_bytes())?;
            [&header]
                .into_iter()
                .chain(&self.bytes)
                .try_for_each(|bytes| packer.write_all(bytes))?;
            packer.try_finish()
        })
    }
}
