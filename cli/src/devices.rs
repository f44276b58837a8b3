//! `penstock devices`: each adapter, and whether it would be used.

use std::io::{self, Write};

use penstock::Settings;

use crate::error::Result;

pub fn run() -> Result<()> {
    let mut out = io::stdout().lock();
    let preferred = Settings::default().adapter();
    for adapter in penstock::adapters() {
        let is_preferred =
            preferred.as_ref().is_ok_and(|preferred| preferred.index == adapter.index);
        let verdict = match (&adapter.unusable, is_preferred, adapter.software) {
            (Some(reason), ..) => format!("never: {reason}"),
            (None, true, false) => {
                "with device = gpu, and with device = auto where it is faster".to_owned()
            }
            (None, true, true) => {
                "only with device = gpu: it is software, and the CPU path is faster".to_owned()
            }
            (None, false, _) => {
                format!("only with gpuAdapter = {}: another adapter is preferred", adapter.index)
            }
        };
        writeln!(
            out,
            "{}: {} ({}, {})",
            adapter.index, adapter.name, adapter.kind, adapter.backend
        )?;
        writeln!(out, "   driver:   {}", adapter.driver)?;
        writeln!(out, "   features: {}", adapter.features.join(", "))?;
        writeln!(out, "   limits:   {}", adapter.limits)?;
        writeln!(out, "   used:     {verdict}")?;
    }
    if let Err(error) = preferred {
        writeln!(out, "Statements run on the CPU: {error}")?;
    }
    Ok(())
}
