//! Sets of counters that are exported together, each under its own label.

use crate::instruments::Counter;

/// Declares a struct of counts, with the label of each. It holds live counters, or plain numbers read from them.
macro_rules! counts {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident = $label:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name<T = Counter> {
            $($(#[$field_doc])* pub $field: T,)+
        }

        impl<T> $name<T> {
            pub fn labelled(self) -> impl Iterator<Item = (&'static str, T)> {
                [$(($label, self.$field)),+].into_iter()
            }
        }

        #[allow(dead_code, reason = "not every set needs every method")]
        impl $name<Counter> {
            pub fn read(&self) -> $name<u64> {
                $name { $($field: self.$field.get(),)+ }
            }

            pub fn add(&self, more: &$name<u64>) {
                $(self.$field.inc_by(more.$field);)+
            }

            /// Moves `seen` up to the present counts, and returns the difference.
            pub fn since(&self, seen: &mut $name<u64>) -> $name<u64> {
                let earlier = std::mem::replace(seen, self.read());
                $name { $($field: seen.$field.wrapping_sub(earlier.$field),)+ }
            }
        }
    };
}

counts! {
    /// Calls, by what they were told.
    Calls {
        admitted = "admitted",
        refused = "refused",
        invalid = "invalid",
        no_rules = "no_config",
        store_error = "store_error",
    }
}

counts! {
    /// A rule's descriptors, by what became of them.
    Descriptors {
        within = "within_limit",
        near = "near_limit",
        over = "over_limit",
        shadow_over = "shadow_over_limit",
        refunded = "refunded",
        /// The store gave no answer, or a flood made asking needless.
        uncounted = "uncounted",
    }
}

counts! {
    /// envoyproxy/ratelimit's statistics, which count units of cost.
    Hits {
        total = "total_hits",
        within = "within_limit",
        near = "near_limit",
        over = "over_limit",
        shadow = "shadow_mode",
        negative = "total_negative_hits",
        domain_not_found = "domain_not_found",
    }
}
