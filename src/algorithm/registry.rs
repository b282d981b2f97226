//! Turns the list of algorithms into enums that pass each method of `Counting` on to the right one.

macro_rules! register {
    ($($algorithm:ident for $choice:pat,)+) => {
        /// What one call measures a counter against.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Terms {
            $($algorithm($algorithm),)+
        }

        /// One counter's whole state.
        #[derive(Clone, Debug)]
        pub enum Counter {
            $($algorithm(<$algorithm as Counting>::State),)+
        }

        #[derive(Clone, Copy, Debug)]
        pub enum Snapshot {
            $($algorithm(<$algorithm as Counting>::Snapshot),)+
        }

        /// The Lua files, by `Terms::number`.
        pub const LUA_FILES: &[&str] = &[$($algorithm::LUA),+];

        macro_rules! alone {
            ($any:expr, |$terms:ident| $body:expr) => {
                match $any {
                    $(Terms::$algorithm($terms) => $body,)+
                }
            };
        }

        macro_rules! paired {
            ($any:expr, $kind:ident($value:expr), |$terms:ident, $inner:ident| $body:expr) => {
                match ($any, $value) {
                    $((Terms::$algorithm($terms), $kind::$algorithm($inner)) => $body,)+
                    _ => unreachable!("a key names its algorithm, so a counter meets only terms of its own kind"),
                }
            };
        }

        impl Counter {
            pub fn heap_bytes(&self) -> usize {
                match self {
                    $(Self::$algorithm(state) => $algorithm::heap_bytes(state),)+
                }
            }
        }

        impl Terms {
            pub fn new(limit: &Limit, now: Millis, patience: Millis) -> Self {
                match limit.algorithm {
                    $($choice => Self::$algorithm($algorithm::new(limit, now, patience)),)+
                }
            }

            /// The algorithm's place in the list, from 0.
            pub fn number(&self) -> usize {
                enum Number {
                    $($algorithm,)+
                }
                match self {
                    $(Self::$algorithm(_) => Number::$algorithm as usize,)+
                }
            }

            pub fn weight(&self) -> usize {
                match self {
                    $(Self::$algorithm(_) => $algorithm::WEIGHT,)+
                }
            }

            pub fn unused_counter(&self) -> Counter {
                match self {
                    $(Self::$algorithm(_) => Counter::$algorithm(Default::default()),)+
                }
            }

            pub fn is_at_most(&self, other: &Self) -> bool {
                match (self, other) {
                    $((Self::$algorithm(own), Self::$algorithm(other)) => own.is_at_most(other),)+
                    _ => false,
                }
            }

            pub fn snapshot(&self, counter: &Counter, now: Millis, demand: u64) -> Snapshot {
                match (self, counter) {
                    $((Self::$algorithm(terms), Counter::$algorithm(state)) => {
                        Snapshot::$algorithm(terms.snapshot(state, now, demand))
                    })+
                    _ => unreachable!("a key names its algorithm, so a counter meets only terms of its own kind"),
                }
            }

            pub fn read_snapshot(&self, demand: u64, next: &mut impl FnMut() -> Option<u64>) -> Option<Snapshot> {
                match self {
                    $(Self::$algorithm(terms) => terms.read_snapshot(demand, next).map(Snapshot::$algorithm),)+
                }
            }

            pub fn key_suffix(&self) -> KeySuffix {
                alone!(self, |terms| terms.key_suffix())
            }

            pub fn room_needed(&self, cost: u64) -> u64 {
                alone!(self, |terms| terms.room_needed(cost))
            }

            pub fn retry_at(&self, now: Millis) -> Millis {
                alone!(self, |terms| terms.retry_at(now))
            }

            pub fn write_terms(&self, demand: u64, write: &mut impl FnMut(u64)) {
                alone!(self, |terms| terms.write_terms(demand, write))
            }

            pub fn measure(&self, counter: &Counter, now: Millis) -> Measure {
                paired!(self, Counter(counter), |terms, state| terms.measure(state, now))
            }

            pub fn charge(&self, counter: &mut Counter, now: Millis, cost: u64) {
                paired!(self, Counter(counter), |terms, state| terms.charge(state, now, cost))
            }

            pub fn refund(&self, counter: &mut Counter, now: Millis, cost: u64) {
                paired!(self, Counter(counter), |terms, state| terms.refund(state, now, cost))
            }

            pub fn stamp(&self, counter: &Counter) -> Option<Millis> {
                paired!(self, Counter(counter), |terms, state| terms.stamp(state))
            }

            pub fn rewind(&self, counter: &mut Counter, now: Millis) {
                paired!(self, Counter(counter), |terms, state| terms.rewind(state, now))
            }

            pub fn end(&self, counter: &Counter) -> Millis {
                paired!(self, Counter(counter), |terms, state| terms.end(state))
            }

            pub fn read(&self, snapshot: &Snapshot, now: Millis) -> Measure {
                paired!(self, Snapshot(snapshot), |terms, snapshot| terms.read(snapshot, now))
            }

            pub fn unused_at(&self, snapshot: &Snapshot, now: Millis) -> Millis {
                paired!(self, Snapshot(snapshot), |terms, snapshot| terms.unused_at(snapshot, now))
            }

            pub fn fits_at(&self, snapshot: &Snapshot, demand: u64) -> Option<Millis> {
                paired!(self, Snapshot(snapshot), |terms, snapshot| terms.fits_at(snapshot, demand))
            }

            pub fn delay(&self, snapshot: &Snapshot, cost: u64) -> Millis {
                paired!(self, Snapshot(snapshot), |terms, snapshot| terms.delay(snapshot, cost))
            }

            pub fn receipt(&self, snapshot: &Snapshot, now: Millis) -> Receipt {
                paired!(self, Snapshot(snapshot), |terms, snapshot| terms.receipt(snapshot, now))
            }

            pub fn deduct(&self, snapshot: &mut Snapshot, units: u64) {
                paired!(self, Snapshot(snapshot), |terms, snapshot| terms.deduct(snapshot, units))
            }
        }
    };
}

pub(super) use register;
