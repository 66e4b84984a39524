//! Loads and stores. Every lane's address is checked before any lane's is used.

use super::memory::PAGE_BYTES;
use super::{Access, BadAccess, BufferKind, Core, FaultKind, LANES, Outcome, Plane, Row};
use super::{Landing, MEMBER_ADDRESSES, Stacks, Undefined, Violation, lanes, split_shared};
use warpdbg_cuda::Swizzle;
use warpdbg_ptx::syntax::Space;
use warpdbg_ptx::{LOCAL_WINDOW, SHARED_WINDOW, WINDOW_BYTES};

/// The space and plane of a load or store, and each lane's address.
type Target<'a> = (Space, Plane, &'a [u64; LANES]);

/// A checked address. Offsets in local memory are those of lane 0.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Place {
    Shared(usize),
    Local(usize),
    Global {
        buffer: usize,
        offset: usize,
    },
    /// An address in the memory of a stopped GPU.
    Device(u64),
}

/// One lane's access to memory, as observers see it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Touch {
    pub lane: usize,
    /// The resolved space: global, shared or local.
    pub space: Space,
    /// The address. In shared memory, it counts from the start of that of `member`.
    pub address: u64,
    pub size: u64,
    pub access: Access,
    /// For shared memory, the rank in the cluster of the block that it belongs to.
    pub member: u8,
    pub purpose: Purpose,
}

/// What some bytes are to the instruction that accesses them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Purpose {
    #[default]
    Data,
    Mbarrier,
    TensorMap,
    /// A tile that is copied through a tensor map, to or from shared memory.
    Tile(Swizzle),
    /// A part of a factor that `wgmma` reads through a descriptor.
    Factor(Swizzle),
}

/// One lane's access, before it is checked.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Request {
    pub lane: usize,
    pub space: Space,
    pub address: u64,
    pub size: u64,
    pub alignment: u64,
    pub access: Access,
    pub purpose: Purpose,
}

impl Touch {
    /// Creates a plain access, which in shared memory is to that of the cluster's first block.
    pub fn new(lane: usize, space: Space, address: u64, size: u64, access: Access) -> Self {
        Self { lane, space, address, size, access, member: 0, purpose: Purpose::Data }
    }

    /// Returns the access to `size` of these bytes, from `offset` on.
    pub fn part(&self, offset: u64, size: u64) -> Self {
        Self { address: self.address + offset, size, ..*self }
    }

    pub fn bytes(&self) -> std::ops::Range<usize> {
        self.address as usize..(self.address + self.size) as usize
    }
}

/// The addresses of a warp, where they lie close together.
struct Span {
    lowest: u64,
    /// Each lane's distance from `lowest`. An idle lane repeats the offset of an active one.
    offsets: Row,
    extent: u64,
}

impl Span {
    /// Returns the span of the lanes in `mask`, or `None` if they are far apart or misaligned.
    #[inline(always)]
    fn of(addresses: &[u64; LANES], mask: u32, size: usize) -> Option<Self> {
        const REACH: u64 = 1 << 30;
        let origin = addresses[mask.trailing_zeros() as usize % LANES].wrapping_sub(REACH);
        let (mut offsets, mut any) = ([0; LANES], origin & (size as u64 - 1));
        for lane in 0..LANES {
            let is_idle = u64::from(mask) >> lane & 1 == 0;
            let offset = if is_idle { REACH } else { addresses[lane].wrapping_sub(origin) };
            any |= offset;
            offsets[lane] = offset as u32;
        }
        if any >> 32 != 0 || any & (size as u64 - 1) != 0 {
            return None;
        }
        let (mut least, mut most) = (u32::MAX, 0);
        for offset in offsets {
            (least, most) = (least.min(offset), most.max(offset));
        }
        for offset in &mut offsets {
            *offset -= least;
        }
        let lowest = origin.wrapping_add(least.into());
        Some(Self { lowest, offsets, extent: u64::from(most - least) + size as u64 })
    }

    /// Returns whether the lanes address consecutive words.
    #[inline(always)]
    fn is_contiguous(&self) -> bool {
        (0..LANES).fold(0, |any, lane| any | self.offsets[lane] ^ (4 * lane as u32)) == 0
    }
}

#[inline(always)]
fn unpack(bytes: &[u8], size: usize, lane: usize, rows: &mut [Row]) {
    match size {
        1 => rows[0][lane] = bytes[0].into(),
        2 => rows[0][lane] = u16::from_le_bytes([bytes[0], bytes[1]]).into(),
        _ => {
            for (row, word) in rows.iter_mut().zip(bytes[..size].as_chunks().0) {
                row[lane] = u32::from_le_bytes(*word);
            }
        }
    }
}

#[inline(always)]
fn pack(bytes: &mut [u8], size: usize, lane: usize, rows: &[Row]) {
    match size {
        1 => bytes[0] = rows[0][lane] as u8,
        2 => bytes[..2].copy_from_slice(&(rows[0][lane] as u16).to_le_bytes()),
        _ => {
            for (row, word) in rows.iter().zip(bytes[..size].as_chunks_mut().0) {
                *word = row[lane].to_le_bytes();
            }
        }
    }
}

/// Reads each lane's bytes into `rows`. Each lane's memory starts `stride` after the last one's.
#[inline(always)]
fn gather(bytes: &[u8], stride: usize, span: &Span, size: usize, rows: &mut [Row]) {
    if size == 4 && stride == 0 && span.is_contiguous() {
        for (value, word) in rows[0].iter_mut().zip(bytes[..4 * LANES].as_chunks().0) {
            *value = u32::from_le_bytes(*word);
        }
    } else if stride == 0 && span.extent == size as u64 {
        unpack(bytes, size, 0, rows);
        rows.iter_mut().for_each(|row| *row = [row[0]; LANES]);
    } else if size == 4 {
        let words = bytes.as_chunks().0;
        for (lane, value) in rows[0].iter_mut().enumerate() {
            *value = u32::from_le_bytes(words[(lane * stride + span.offsets[lane] as usize) / 4]);
        }
    } else {
        for (lane, offset) in span.offsets.iter().enumerate() {
            unpack(&bytes[lane * stride + *offset as usize..], size, lane, rows);
        }
    }
}

#[inline(always)]
fn scatter(bytes: &mut [u8], stride: usize, span: &Span, mask: u32, size: usize, rows: &[Row]) {
    if size == 4 && stride == 0 && mask == u32::MAX && span.is_contiguous() {
        for (value, word) in rows[0].iter().zip(bytes[..4 * LANES].as_chunks_mut().0) {
            *word = value.to_le_bytes();
        }
    } else {
        for lane in lanes(mask) {
            pack(&mut bytes[lane * stride + span.offsets[lane] as usize..], size, lane, rows);
        }
    }
}

/// Resolves an address in any space to one in global, shared or local memory.
pub(crate) fn resolve(space: Space, address: u64) -> (Space, u64) {
    let within = |window| address.wrapping_sub(window) < WINDOW_BYTES;
    match space {
        Space::Generic if within(SHARED_WINDOW) => (Space::Shared, address - SHARED_WINDOW),
        Space::Generic if MEMBER_ADDRESSES.contains(&address.wrapping_sub(SHARED_WINDOW)) => {
            (Space::Shared, address - SHARED_WINDOW)
        }
        Space::Generic if within(LOCAL_WINDOW) => (Space::Local, address - LOCAL_WINDOW),
        Space::Shared | Space::Local => (space, address & u64::from(u32::MAX)),
        // A function's parameters are on its stack, and the kernel's in a buffer.
        Space::Parameter if within(0) => (Space::Local, address),
        _ => (Space::Global, address),
    }
}

impl Core<'_> {
    #[inline]
    fn find(&self, space: Space, address: u64, size: u64, how: Access) -> Result<Place, Violation> {
        let (space, address) = resolve(space, address);
        let within = |address: u64, start: u64, end: u64| {
            let is_inside = start <= address && address.saturating_add(size) <= end;
            is_inside.then_some(address as usize).ok_or(Violation::OutOfBounds)
        };
        match space {
            Space::Shared => {
                let (member, offset) = split_shared(address);
                let (member, bytes) = (member.unwrap_or(self.member), &self.shared_addresses);
                let offset = within(offset, bytes.start, bytes.end)?;
                match self.cluster.alive[member] {
                    0 if member < self.geometry.cluster_blocks() => {
                        Err(Violation::ExitedBlock(member))
                    }
                    0 => Err(Violation::AbsentBlock(member)),
                    _ => Ok(Place::Shared(member * bytes.end as usize + offset)),
                }
            }
            Space::Local => {
                within(address, Stacks::START.into(), self.frame.end.into()).map(Place::Local)
            }
            _ => {
                let Some((buffer, offset)) = self.memory.find(address, size) else {
                    let device =
                        self.memory.overlay.device.as_ref().ok_or(Violation::OutOfBounds)?;
                    let is_there = device.pages.fetch(address, size, self.page_reader)
                        || (!device.is_complete && address.checked_add(size).is_some());
                    let place = is_there.then_some(Place::Device(address));
                    return place.ok_or(Violation::OutOfBounds);
                };
                match (how, self.memory.buffers[buffer].kind) {
                    (Access::Write, BufferKind::ReadOnly) => Err(Violation::ReadOnly),
                    _ => Ok(Place::Global { buffer, offset }),
                }
            }
        }
    }

    /// Loads 1, 2, 4 or 8 bytes in some lanes, unseen by any observer. Returns `None` if any lane's
    /// are not there. A rerun's pages count as absent, since which are cached is no part of the state.
    pub fn peek(&mut self, target: Target<'_>, mask: u32, size: usize) -> Option<[Row; 2]> {
        let (space, _, addresses) = target;
        let is_paged = |lane: usize| {
            resolve(space, addresses[lane]).0 == Space::Global
                && self.memory.find(addresses[lane], size as u64).is_none()
        };
        if self.memory.overlay.device.is_some() && lanes(mask).any(is_paged) {
            return None;
        }
        let (mut rows, touches) = ([[0; LANES]; 2], self.touches.take());
        let running = std::mem::replace(&mut self.mask, mask);
        let loaded = self.load(target, size, &mut rows[..size.div_ceil(4)]);
        (self.mask, self.touches) = (running, touches);
        loaded.ok().map(|()| rows)
    }

    /// Checks one access, records it for any observer, and returns its place.
    #[inline(always)]
    pub fn place(&self, request: Request) -> Result<Place, BadAccess> {
        let Request { lane, space, address, size, alignment, access, purpose } = request;
        let found = self.find(space, address, size, access).and_then(|place| {
            if address & (alignment - 1) == 0 { Ok(place) } else { Err(Violation::Misaligned) }
        });
        let resolved = || match resolve(space, address) {
            (Space::Shared, address) => (Space::Shared, split_shared(address)),
            (space, address) => (space, (None, address)),
        };
        if let Some(touches) = self.touches.as_ref().filter(|_| size > 0 && found.is_ok()) {
            let (space, (member, address)) = resolved();
            let member = member.unwrap_or(self.member) as u8;
            touches.borrow_mut().push(Touch {
                lane,
                space,
                address,
                size,
                access,
                member,
                purpose,
            });
        }
        found.map_err(|violation| {
            let ((space, (_, address)), lane) = (resolved(), lane as u32);
            BadAccess { lane, space, address, size, access, violation, through: None }
        })
    }

    /// Returns a place as the target of an asynchronous copy, which outlasts this instruction.
    pub fn landing(&self, place: Place) -> Outcome<Landing> {
        match place {
            Place::Shared(offset) => Ok(Landing::Shared(offset)),
            Place::Global { buffer, offset } => {
                Ok(Landing::Global(self.memory.buffers[buffer].address + offset as u64))
            }
            Place::Device(address) => Ok(Landing::Global(address)),
            Place::Local(_) => Err(FaultKind::Undefined(Undefined::CopySpace).into()),
        }
    }

    /// Checks each running lane's access, whose address and size `wanted` gives, and returns its
    /// place. Fails with all the bad accesses if there is any.
    pub fn locate(
        &self,
        space: Space,
        access: Access,
        alignment: u64,
        wanted: impl Fn(usize) -> (u64, u64),
    ) -> Outcome<[Place; LANES]> {
        let (mut places, mut bad) = ([Place::Local(0); LANES], Vec::new());
        for lane in lanes(self.mask) {
            let (address, size) = wanted(lane);
            let purpose = Purpose::Data;
            match self.place(Request { lane, space, address, size, alignment, access, purpose }) {
                Ok(place) => places[lane] = place,
                Err(_) if size == 0 => {}
                Err(access) => bad.push(access),
            }
        }
        if bad.is_empty() { Ok(places) } else { Err(FaultKind::BadAccess(bad).into()) }
    }

    #[inline]
    pub fn forget_touches(&mut self) {
        self.touches.iter_mut().for_each(|all| all.get_mut().clear());
        self.sums.clear();
        self.overwrite.clear();
        self.events.clear();
        self.unchanged = 0;
    }

    pub fn read(&mut self, place: Place, lane: usize, plane: Plane, into: &mut [u8]) {
        let bytes = match place {
            Place::Shared(offset) => &self.shared.get(plane)[offset..],
            Place::Local(at) => &self.stacks.bytes.get(plane)[lane * self.stacks.stride + at..],
            _ => return self.memory.read_at(place, plane, into),
        };
        into.copy_from_slice(&bytes[..into.len()]);
    }

    pub fn write(&mut self, place: Place, lane: usize, plane: Plane, bytes: &[u8]) {
        let (planes, offset) = match place {
            Place::Shared(_) if plane == Plane::Unset && self.shared.is_poisoned => return,
            Place::Shared(offset) => (&mut *self.shared, offset),
            Place::Local(offset) => (&mut self.stacks.bytes, lane * self.stacks.stride + offset),
            _ => return self.memory.write_at(place, plane, bytes),
        };
        if let Some(target) = planes.get_mut(plane).get_mut(offset..offset + bytes.len()) {
            target.copy_from_slice(bytes);
        }
    }

    /// Writes bytes, and marks them as set.
    pub fn assign(&mut self, place: Place, lane: usize, bytes: &[u8]) {
        self.write(place, lane, Plane::Values, bytes);
        if self.is_tracking() {
            self.write(place, lane, Plane::Unset, &vec![0; bytes.len()]);
        }
    }

    /// Reads up to eight bytes as a little-endian number.
    pub fn read_bits(&mut self, place: Place, lane: usize, size: usize) -> u64 {
        let mut bytes = [0; 8];
        self.read(place, lane, Plane::Values, &mut bytes[..size]);
        u64::from_le_bytes(bytes)
    }

    /// Returns the span for the fast path. Reruns have none in global memory, since they would
    /// fetch all the pages between the lanes.
    #[inline(always)]
    fn span(&self, space: Space, addresses: &[u64; LANES], size: usize) -> Option<Span> {
        let is_rerun = self.memory.overlay.device.is_some();
        let span = Span::of(addresses, self.mask, size)?;
        (!is_rerun || resolve(space, span.lowest).0 != Space::Global).then_some(span)
    }

    #[inline(always)]
    fn log(&mut self, buffer: usize, offset: usize, span: &Span, size: usize) {
        if !self.memory.is_logged(buffer) {
        } else if size == 4 && span.is_contiguous() {
            self.memory.touch(buffer, offset, 4 * LANES);
        } else {
            for lane in lanes(self.mask) {
                self.memory.touch(buffer, offset + span.offsets[lane] as usize, size);
            }
        }
    }

    /// Loads `size` bytes for each lane into `rows`. `size` is a power of two, up to 32.
    #[inline(always)]
    pub fn load(&mut self, target: Target<'_>, size: usize, rows: &mut [Row]) -> Outcome {
        let (space, plane, addresses) = target;
        let Some(span) = &self.span(space, addresses, size) else {
            return self.load_apart(target, size, rows);
        };
        let place = self.find(space, span.lowest, span.extent, Access::Read);
        if self.touches.is_some() && plane == Plane::Values && place.is_ok() {
            self.note_touches((space, Access::Read), addresses, size as u64)?;
        }
        let (bytes, stride) = match place {
            Ok(Place::Shared(offset)) => (&self.shared.get(plane)[offset..], 0),
            Ok(Place::Local(at)) => (&self.stacks.bytes.get(plane)[at..], self.stacks.stride),
            Ok(Place::Global { .. }) if plane == Plane::Unset && self.memory.overlay.is_empty() => {
                rows.fill([0; LANES]);
                return Ok(());
            }
            Ok(Place::Global { buffer, offset }) if plane == Plane::Values => {
                self.log(buffer, offset, span, size);
                let buffer = &self.memory.buffers[buffer];
                if offset % PAGE_BYTES + span.extent as usize > PAGE_BYTES {
                    let mut number = offset / PAGE_BYTES;
                    let mut page = buffer.page(number);
                    for (lane, at) in span.offsets.iter().enumerate() {
                        let at = offset + *at as usize;
                        if at / PAGE_BYTES != number {
                            (number, page) = (at / PAGE_BYTES, buffer.page(at / PAGE_BYTES));
                        }
                        unpack(&page[at % PAGE_BYTES..], size, lane, rows);
                    }
                    return Ok(());
                }
                (&buffer.page(offset / PAGE_BYTES)[offset % PAGE_BYTES..], 0)
            }
            _ => return self.load_apart(target, size, rows),
        };
        gather(bytes, stride, span, size, rows);
        Ok(())
    }

    fn load_apart(&mut self, target: Target<'_>, size: usize, rows: &mut [Row]) -> Outcome {
        let (space, plane, addresses) = target;
        let places =
            self.locate(space, Access::Read, size as u64, |l| (addresses[l], size as u64))?;
        for lane in lanes(self.mask) {
            let mut bytes = [0; 32];
            self.read(places[lane], lane, plane, &mut bytes[..size]);
            unpack(&bytes, size, lane, rows);
        }
        Ok(())
    }

    /// Stores `size` bytes for each lane. Of lanes that write one address, the highest wins.
    #[inline(always)]
    pub fn store(&mut self, target: Target<'_>, size: usize, rows: &[Row]) -> Outcome {
        let (space, plane, addresses) = target;
        let Some(span) = &self.span(space, addresses, size) else {
            return self.store_apart(target, size, rows);
        };
        let place = self.find(space, span.lowest, span.extent, Access::Write);
        if self.touches.is_some() && plane == Plane::Values && place.is_ok() {
            self.note_touches((space, Access::Write), addresses, size as u64)?;
        }
        let (bytes, stride) = match place {
            Ok(Place::Shared(_)) if plane == Plane::Unset && self.shared.is_poisoned => {
                return Ok(());
            }
            Ok(Place::Shared(offset)) => (&mut self.shared.get_mut(plane)[offset..], 0),
            Ok(Place::Local(offset)) => {
                (&mut self.stacks.bytes.get_mut(plane)[offset..], self.stacks.stride)
            }
            Ok(Place::Global { .. })
                if plane == Plane::Unset
                    && self.memory.overlay.is_empty()
                    && rows.iter().all(|row| lanes(self.mask).all(|lane| row[lane] == 0)) =>
            {
                return Ok(());
            }
            Ok(Place::Global { buffer, offset }) if plane == Plane::Values => {
                self.log(buffer, offset, span, size);
                let (buffer, mut left) = (&mut self.memory.buffers[buffer], self.mask);
                let at = |lane: usize| offset + span.offsets[lane] as usize;
                if offset % PAGE_BYTES + span.extent as usize > PAGE_BYTES {
                    while let Some(number) = lanes(left).next().map(|lane| at(lane) / PAGE_BYTES) {
                        let page = buffer.page_mut(number);
                        for lane in lanes(left).take_while(|&lane| at(lane) / PAGE_BYTES == number)
                        {
                            pack(&mut page[at(lane) % PAGE_BYTES..], size, lane, rows);
                            left &= !(1 << lane);
                        }
                    }
                    return Ok(());
                }
                (&mut buffer.page_mut(offset / PAGE_BYTES)[offset % PAGE_BYTES..], 0)
            }
            _ => return self.store_apart(target, size, rows),
        };
        scatter(bytes, stride, span, self.mask, size, rows);
        Ok(())
    }

    fn store_apart(&mut self, target: Target<'_>, size: usize, rows: &[Row]) -> Outcome {
        let (space, plane, addresses) = target;
        let places =
            self.locate(space, Access::Write, size as u64, |l| (addresses[l], size as u64))?;
        for lane in lanes(self.mask) {
            let mut bytes = [0; 32];
            pack(&mut bytes, size, lane, rows);
            self.write(places[lane], lane, plane, &bytes[..size]);
        }
        Ok(())
    }
}
