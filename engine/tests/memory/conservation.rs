//! Whatever the cores do, each segment is in exactly one place, and promises are kept in the end.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use ringweir_engine::{Arena, PoolId, Pools, Segment, Slice};

use crate::{arena, core};

const SEGMENTS: usize = 12;
const CORES: usize = 3;

#[derive(Clone, Debug)]
enum Step {
    Create(usize, usize),
    Resize(usize, usize),
    Destroy,
    Take,
    Reserve,
    Unreserve,
    Trade,
    Release,
    Collect,
    Refresh,
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    let limits = || (0..5_usize, prop_oneof![0..10_usize, Just(usize::MAX)]);
    prop_oneof![
        4 => limits().prop_map(|(required, max)| Step::Create(required, max)),
        3 => limits().prop_map(|(required, max)| Step::Resize(required, max)),
        1 => Just(Step::Destroy),
        12 => Just(Step::Take),
        3 => Just(Step::Reserve),
        4 => Just(Step::Unreserve),
        2 => Just(Step::Trade),
        5 => Just(Step::Release),
        5 => Just(Step::Collect),
        5 => Just(Step::Refresh),
        1 => Just(Step::Restart),
    ]
}

struct Core {
    pools: Pools,
    live: Vec<PoolId>,
}

impl Core {
    fn new(arena: &Arena) -> Core {
        let (pools, live) = (core(arena).0, Vec::new());
        Core { pools, live }
    }

    fn take(&mut self, pool: PoolId) -> Option<Segment> {
        let is_reserved = self.pools.counts(pool).reserved > 0 || self.pools.reserve(pool);
        is_reserved.then(|| self.pools.take(pool, 0))
    }

    fn collect(&mut self) {
        while self.pools.next_returned().is_some() {}
    }
}

struct World {
    arena: Arena,
    cores: [Core; CORES],
    /// Each holds the serial number beside it, unless its segment was given out twice.
    held: Vec<(Slice, usize)>,
}

impl World {
    fn apply(&mut self, serial: usize, step: &Step, core: usize, pick: Index) {
        let core = &mut self.cores[core];
        let pool = (!core.live.is_empty()).then(|| *pick.get(&core.live));
        let held = (!self.held.is_empty()).then(|| pick.index(self.held.len()));
        let spare = SEGMENTS - self.arena.promised();
        match (step, pool, held) {
            (&Step::Create(required, max), ..) => {
                let created = core.pools.create(required, max);
                assert_eq!(created.is_ok(), required <= spare);
                core.live.extend(created);
            }
            (&Step::Resize(required, max), Some(pool), _) => {
                let fits = required <= spare + core.pools.counts(pool).required;
                assert_eq!(core.pools.resize(pool, required, max).is_ok(), fits);
            }
            (Step::Destroy, Some(pool), _) => {
                core.pools.destroy(pool);
                core.live.retain(|&other| other != pool);
            }
            (Step::Take, Some(pool), _) => {
                if let Some(mut segment) = core.take(pool) {
                    segment.extend_from_slice(&serial.to_le_bytes());
                    self.held.push((segment.freeze(), serial));
                }
            }
            (Step::Reserve, Some(pool), _) => while core.pools.reserve(pool) {},
            (Step::Unreserve, Some(pool), _) => {
                let reserved = core.pools.counts(pool).reserved;
                core.pools.unreserve(pool, reserved.div_ceil(2));
            }
            (Step::Trade, Some(pool), Some(held)) => {
                let payment = core.take(pool).unwrap_or_default();
                payment.trade_owner(&self.held[held].0);
            }
            (Step::Release, _, Some(held)) => drop(self.held.swap_remove(held)),
            (Step::Collect, ..) => core.collect(),
            (Step::Refresh, ..) => _ = core.pools.refresh(),
            (Step::Restart, ..) => *core = Core::new(&self.arena),
            _ => {}
        }
    }

    fn check_books(&self) {
        let mut promised = 0;
        for Core { pools, live } in &self.cores {
            let mut stocked = 0;
            for counts in live.iter().map(|&pool| pools.counts(pool)) {
                assert!((counts.required..=counts.max).contains(&counts.size));
                promised += counts.required;
                stocked += counts.idle + counts.reserved;
            }
            assert_eq!(pools.stocked(), stocked);
        }
        assert_eq!(self.arena.promised(), promised);
        for (slice, serial) in &self.held {
            assert_eq!(**slice, serial.to_le_bytes());
        }
    }

    /// Segments in a return queue are seen by nobody, so this first collects them.
    fn check_conservation(&mut self) {
        self.cores.iter_mut().for_each(Core::collect);
        let stocked: usize = self.cores.iter().map(|core| core.pools.stocked()).sum();
        assert_eq!(self.arena.free() + stocked + self.held.len(), SEGMENTS);
    }

    /// Once all is let go, every pool can have its whole size, all at the same time.
    fn check_progress(&mut self) {
        self.held.clear();
        for Core { pools, live } in &mut self.cores {
            while pools.next_returned().is_some() {}
            for &pool in &*live {
                pools.unreserve(pool, pools.counts(pool).reserved);
            }
            pools.refresh();
        }
        for core in &mut self.cores {
            core.pools.refresh();
        }
        for Core { pools, live } in &mut self.cores {
            for &pool in &*live {
                assert!(pools.is_ready(pool));
                while pools.reserve(pool) {}
                assert_eq!(pools.counts(pool).reserved, pools.counts(pool).size);
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_segment_is_lost_or_given_twice(
        steps in prop::collection::vec((step(), 0..CORES, any::<Index>()), 1..200),
    ) {
        let arena = arena(SEGMENTS);
        let cores = [(); CORES].map(|()| Core::new(&arena));
        let mut world = World { arena: arena.clone(), cores, held: Vec::new() };

        for (serial, (step, core, pick)) in steps.iter().enumerate() {
            world.apply(serial, step, *core, *pick);
            world.check_books();
            if serial % 8 == 7 {
                world.check_conservation();
            }
        }
        world.check_progress();

        drop(world);
        assert_eq!((arena.free(), arena.promised()), (SEGMENTS, 0));
    }
}
