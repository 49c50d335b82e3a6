//! `cargo bench -- [schedule] [ceiling] [overhead] [tree] [commands] [waiting]`.
//! `docs/performance.md` explains the figures.

mod overhead;
mod schedule;

fn main() {
    let asked: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let parts: [(&str, fn()); 6] = [
        ("schedule", schedule::workloads),
        ("ceiling", schedule::ceiling),
        ("overhead", overhead::per_ticket),
        ("tree", overhead::in_a_large_tree),
        ("commands", overhead::commands),
        ("waiting", overhead::while_agents_work),
    ];
    for (name, run) in parts.into_iter().filter(|(name, _)| asked.is_empty() || asked.iter().any(|word| word == name)) {
        println!("\n## {name}\n");
        run();
    }
}
