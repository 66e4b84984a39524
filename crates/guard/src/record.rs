//! The instructions with which a warp writes a record to the [buffer](crate::buffer).

use crate::buffer::{self, ALARM, FIRST_CELL, LIMIT, MAX_WORDS, STRIDE, WORDS};
use crate::emit::{Emitter, Exit};
use crate::{Filter, NumberType, Relation, Special, Value};
use warpdbg_sass::encode::{self, RZ, Source};

/// What a trace's guard writes, and where.
#[derive(Debug, Clone, Copy)]
pub struct TraceOutput<'a> {
    /// The buffer's address. All of the buffer must have the same upper word in its address.
    pub buffer: u64,
    /// A number that tells this guard's records from those of others.
    pub tag: u16,
    /// The 32-bit values to record in each lane.
    pub words: &'a [Value],
}

/// The registers that a record is written with.
#[derive(Clone, Copy)]
struct RecordRegisters {
    /// The first of the pair of registers with the record's address.
    address: u8,
    /// The predicate that is set in the lanes where the filter passes.
    passes: u8,
    /// The predicate that is set in one passing lane, which acts for the warp.
    leader: u8,
    /// The predicate for leaving the guard, which is the same in all lanes.
    leaves: u8,
}

impl Emitter {
    pub fn record(&mut self, filter: &Filter, switch: u64, trace: TraceOutput<'_>) -> Option<()> {
        let cells = Some(trace.words.len()).filter(|&count| count <= MAX_WORDS)? as u32 + 1;
        let passes = self.take_predicate()?;
        self.is_off(switch, passes, false)?;
        self.leave_if(passes, Exit::Breakpoint);
        self.evaluate_or_pass(filter, passes);
        let (leader, leaves) = (self.take_predicate()?, self.take_predicate()?);
        let held = RecordRegisters { address: self.take_pair()?, passes, leader, leaves };
        self.reserve(held, trace.buffer, cells * STRIDE)?;
        self.write_head(held)?;
        self.write_words(held, trace.words)?;
        self.code.push(encode::fence());
        self.store(held, FIRST_CELL, &Value::word(buffer::mark(trace.tag, cells)), true)?;
        self.leave_if(leaves, Exit::Breakpoint);
        Some(())
    }

    /// Reserves a record. Then `address` points to it, and `leaves` is set if it covers [`ALARM`].
    fn reserve(&mut self, held: RecordRegisters, buffer: u64, size: u32) -> Option<()> {
        let (RecordRegisters { address, passes, leader, leaves }, place) = (held, self.take()?);
        let [low, high] = [buffer as u32, (buffer >> 32) as u32].map(Source::Immediate);
        let is = |relation, to, a, b| encode::compare(NumberType::U32, relation, to, a, b);
        self.code.push(encode::ballot(place, leaves, passes));
        self.leave_if(encode::not(leaves), Exit::Onward);
        self.code.extend([
            encode::highest_bit(place, place),
            encode::special(address, encode::LANE_ID),
            is(Relation::EQUAL, leader, address, Source::Register(place)),
            encode::mov(address, low),
            encode::mov(address + 1, high),
            encode::mov(place, Source::Immediate(size)),
            encode::fetch_add(place, address, place).only_if(leader),
            encode::ballot(address, leaves, passes),
            encode::highest_bit(address, address),
            encode::broadcast(place, place, address),
            is(Relation::LESS.negated(), leaves, place, Source::Immediate(LIMIT)),
        ]);
        self.leave_if(leaves, Exit::Breakpoint);
        self.code.extend([
            encode::add(address, place, low),
            encode::add(place, place, Source::Immediate((size - 1).wrapping_sub(ALARM))),
            is(Relation::LESS, leaves, place, Source::Immediate(size)),
        ]);
        self.release(&[Source::Register(place)]);
        Some(())
    }

    fn write_head(&mut self, held: RecordRegisters) -> Option<()> {
        let (lanes, start) = (self.take()?, FIRST_CELL + WORDS);
        self.code.extend([
            encode::ballot(lanes, encode::PT, held.passes),
            encode::store(held.address, start, lanes).only_if(held.leader),
        ]);
        self.release(&[Source::Register(lanes)]);
        let triples = [Special::BlockIdx, Special::ThreadIdx, Special::BlockDim, Special::GridDim];
        let values = triples.into_iter().flat_map(|triple| (0..3).map(triple)).map(Value::special);
        let offsets = (start + 4..).step_by(4);
        offsets.zip(values).try_for_each(|(at, value)| self.store(held, at, &value, true))
    }

    fn write_words(&mut self, held: RecordRegisters, words: &[Value]) -> Option<()> {
        self.add_lane(held.address, 4)?;
        let places = (FIRST_CELL + WORDS + STRIDE..).step_by(STRIDE as usize);
        places.zip(words).try_for_each(|(at, word)| self.store(held, at, word, false))?;
        self.add_lane(held.address, -4)
    }

    fn add_lane(&mut self, address: u8, factor: i32) -> Option<()> {
        let [lane, _] = self.in_registers(&Value::special(Special::LaneId))?;
        self.code.push(encode::multiply(address, lane, Source::Immediate(factor as u32), address));
        self.release(&[Source::Register(lane)]);
        Some(())
    }

    fn store(
        &mut self,
        held: RecordRegisters,
        offset: u32,
        value: &Value,
        is_once: bool,
    ) -> Option<()> {
        let [word, high] = self.in_registers(value)?;
        let store = encode::store(held.address, offset, word);
        self.code.push(if is_once { store.only_if(held.leader) } else { store });
        self.release(&[Source::Register(word)]);
        (high == RZ).then_some(())
    }
}
