//! The files in `sql/`, under each profile. `PENSTOCK_SLT=join` runs those with that in their path.

use std::path::Path;

use penstock_tests::sql_files;

fn run_all(profile: &str) {
    let mut files = sql_files::find(Path::new("sql")).unwrap();
    let wanted = std::env::var("PENSTOCK_SLT").unwrap_or_default();
    files.retain(|file| file.to_string_lossy().contains(&wanted));
    assert!(!files.is_empty(), "no SQL test matches");
    let failures: Vec<String> =
        files.iter().filter_map(|file| sql_files::run(file, profile).err()).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

macro_rules! profiles {
    ($($profile:ident),*) => {
        $(#[test]
        fn $profile() {
            run_all(stringify!($profile));
        })*
    };
}

profiles!(
    cpu,
    cpu_tiny_chunks,
    cpu_spooling,
    gpu,
    gpu_baseline_tiny_chunks,
    gpu_spooling,
    gpu_metal_like,
    gpu_unfused
);
