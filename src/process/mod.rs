//! A supervised child. The only place that spawns.
