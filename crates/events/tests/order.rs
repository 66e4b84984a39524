//! The expected orders are those of the CUDA programming guide's chapter on streams and events.

use std::ops::Range;
use warpdbg_cuda::{ByteSet, Usage};
use warpdbg_events::Stream::{Blocking, Legacy, NonBlocking};
use warpdbg_events::{Access, Analysis, Awaited, Density, Event, Flag, Gap, Hazard, Marker};
use warpdbg_events::{Span, Stream, Work};

type Named = Event<&'static str>;

const ATOMIC: Usage = Usage { is_write: true, is_atomic: true, is_system_wide: false };
const READY: Marker = Marker::Event(1);

fn access(source: &'static str, usage: Usage, bytes: Range<u64>) -> Access<&'static str> {
    Access { source, usage, bytes: ByteSet::from_iter([bytes]), flag: Flag::No }
}

fn work(stream: Stream, source: &'static str, usage: Usage, bytes: Range<u64>) -> Named {
    let accesses = vec![access(source, usage, bytes)];
    Event::Work(Work::new(stream, accesses))
}

fn hazards(events: impl IntoIterator<Item = Named>) -> Vec<Hazard<&'static str>> {
    let mut analysis = Analysis::default();
    events.into_iter().flat_map(|event| analysis.apply(event)).collect()
}

/// Returns whether a write in one stream races with a read in another, with events between them.
fn races(writer: Stream, between: &[Named], reader: Stream) -> bool {
    let (write, read) =
        (work(writer, "w", Usage::WRITE, 0..8), work(reader, "r", Usage::READ, 4..12));
    !hazards([&[write], between, &[read]].concat()).is_empty()
}

#[test]
fn only_the_legacy_stream_orders_other_streams_unasked() {
    for (first, second, is_race) in [
        (Blocking(1), Blocking(1), false),
        (Blocking(1), Blocking(2), true),
        (Legacy, Blocking(1), false),
        (Blocking(1), Legacy, false),
        (Legacy, NonBlocking(1), true),
        (NonBlocking(1), Legacy, true),
    ] {
        assert_eq!(races(first, &[], second), is_race, "{first:?}, then {second:?}");
    }
    assert!(!races(Blocking(1), &[work(Legacy, "other", Usage::READ, 90..91)], Blocking(2)));
}

#[test]
fn a_wait_orders_only_what_it_names() {
    let (first, second, third) = (NonBlocking(1), NonBlocking(2), NonBlocking(3));
    let (record, wait) = (Event::Record(first, READY), Event::Wait(second, READY));
    assert!(!races(first, &[record.clone(), wait.clone()], second));
    assert!(races(first, &[wait.clone(), record.clone()], second));
    assert!(races(first, &[record.clone(), wait.clone()], third));
    assert!(!races(
        first,
        &[record.clone(), wait, Event::HostWait(Awaited::Stream(second))],
        third
    ));
    assert!(!races(first, &[record, Event::HostWait(Awaited::Marker(READY))], third));
    assert!(races(first, &[Event::HostWait(Awaited::Stream(second))], second));
    assert!(!races(first, &[Event::HostWait(Awaited::Device)], second));
}

#[test]
fn a_race_needs_a_shared_byte_and_a_plain_side() {
    let pair = |first, second, bytes| {
        hazards([work(Blocking(1), "a", first, 4090..4100), work(Blocking(2), "b", second, bytes)])
    };
    let (earlier, later) = (("a", Usage::READ), ("b", ATOMIC));
    assert_eq!(
        pair(Usage::READ, ATOMIC, 4099..5000),
        [Hazard::Race { earlier, later, address: 4099 }]
    );
    assert_eq!(pair(Usage::WRITE, Usage::WRITE, 4100..5000), []);
    assert_eq!(pair(Usage::READ, Usage::READ, 0..5000), []);
    assert_eq!(pair(ATOMIC, ATOMIC, 0..5000), []);
}

#[test]
fn the_host_races_with_all_that_it_has_not_waited_for() {
    let (write, read) = (work(Legacy, "w", Usage::WRITE, 0..8), access("host", Usage::READ, 7..8));
    assert_eq!(hazards([write.clone(), Event::HostAccess(read.clone())]).len(), 1);
    assert_eq!(
        hazards([write, Event::HostWait(Awaited::Stream(Legacy)), Event::HostAccess(read)]),
        []
    );
}

#[test]
fn a_copy_carries_the_lack_of_a_value() {
    let copy = |source: Range<u64>, destination: Option<u64>| {
        let written =
            destination.map(|at| access("copy", Usage::WRITE, at..at + source.end - source.start));
        let accesses =
            [access("copy", Usage::READ, source.clone())].into_iter().chain(written).collect();
        Event::Work(Work {
            meets_host: false,
            stream: Legacy,
            accesses,
            unchanged: ByteSet::default(),
            rows: vec![(source, destination)],
        })
    };
    let setup =
        [Event::Allocate(0..200), work(Legacy, "set", Usage::WRITE, 0..10), copy(0..50, Some(100))];
    let export = |source| hazards([&setup[..], &[copy(source, None)]].concat());
    assert_eq!(export(109..150), []);
    assert_eq!(export(110..150), [Hazard::UnsetCopy { copy: "copy", address: 110 }]);
}

#[test]
fn work_that_ends_late_is_judged_in_the_place_of_its_call() {
    let mut analysis = Analysis::default();
    let ticket = analysis.reserve();
    assert_eq!(analysis.apply(work(Blocking(2), "r", Usage::READ, 0..4)), []);
    assert_eq!(analysis.apply(Event::HostWait(Awaited::Stream(Blocking(2)))), []);
    let race = Hazard::Race { earlier: ("w", Usage::WRITE), later: ("r", Usage::READ), address: 0 };
    assert_eq!(analysis.complete(ticket, work(Blocking(1), "w", Usage::WRITE, 0..4)), [race]);
}

#[test]
fn a_flag_turns_races_into_gaps_until_the_host_has_waited() {
    let polling = Usage { is_atomic: true, is_system_wide: true, ..Usage::READ };
    let poll = Access { flag: Flag::Awaited, ..access("poll", polling, 0..4) };
    let mut analysis = Analysis::default();
    analysis.apply(Event::Work(Work::new(Blocking(1), vec![poll])));
    assert_eq!(analysis.apply(work(Blocking(2), "raise", Usage::WRITE, 0..4)), []);
    assert_eq!(analysis.gaps().next(), None);
    let pair = |analysis: &mut Analysis<_>| {
        analysis.apply(work(Blocking(1), "r", Usage::READ, 8..12));
        analysis.apply(work(Blocking(2), "w", Usage::WRITE, 8..12)).len()
    };
    assert_eq!(pair(&mut analysis), 0);
    assert_eq!(analysis.gaps().next(), Some(Gap::Flags));
    analysis.apply(Event::HostWait(Awaited::Device));
    assert_eq!(pair(&mut analysis), 1);
}

#[test]
fn spans_race_only_at_a_byte_that_both_are_sure_to_use() {
    let span = |stream, usage, bytes, density| {
        Event::Spans(stream, vec![Span { source: "it", usage, bytes, density, may_signal: false }])
    };
    for (read, density, address, gap) in [
        (16..32, Density::All, None, None),
        (8..32, Density::All, Some(15), None),
        (0..4, Density::Ends, Some(0), None),
        (4..8, Density::All, None, Some(Gap::OverlappingSpans)),
        (0..16, Density::Unknown, None, Some(Gap::OverlappingSpans)),
    ] {
        let mut analysis = Analysis::default();
        analysis.apply(span(Blocking(1), Usage::WRITE, 0..16, Density::Ends));
        let found = analysis.apply(span(Blocking(2), Usage::READ, read.clone(), density));
        let (earlier, later) = (("it", Usage::WRITE), ("it", Usage::READ));
        let race = address.map(|address| Hazard::Race { earlier, later, address });
        assert_eq!((found, analysis.gaps().next()), (Vec::from_iter(race), gap), "{read:?}");
        analysis.apply(Event::HostWait(Awaited::Device));
        assert_eq!(analysis.apply(span(Blocking(3), Usage::READ, read, density)), []);
    }
}
