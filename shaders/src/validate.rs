//! Checks a kernel for every backend, with no device.
//!
//! This proves that naga translates it, not that a vendor's compiler then takes it.

use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ValidationFlags, Validator};

/// Why a kernel is not valid. Always a fault in Penstock.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the kernel is not valid WGSL:\n{report}")]
    Invalid { report: String },
    #[error("the kernel does not translate for {target}: {reason}")]
    Untranslatable { target: &'static str, reason: String },
}

/// Validates `source` with only the capabilities that Vulkan, Metal and DX12 share, and
/// translates it for each.
pub fn validate(source: &str) -> Result<(), Error> {
    let module = naga::front::wgsl::parse_str(source)
        .map_err(|error| Error::Invalid { report: error.emit_to_string(source) })?;
    let info = Validator::new(ValidationFlags::all(), Capabilities::SHADER_INT64)
        .validate(&module)
        .map_err(|error| Error::Invalid { report: error.emit_to_string(source) })?;

    let options = spv::Options { lang_version: (1, 3), ..Default::default() };
    spv::write_vec(&module, &info, &options, None).map_err(untranslatable("Vulkan"))?;

    let options = msl::Options { lang_version: (2, 3), ..Default::default() };
    let (_, translated) = msl::write_string(&module, &info, &options, &Default::default())
        .map_err(untranslatable("Metal"))?;
    for entry in translated.entry_point_names {
        entry.map_err(untranslatable("Metal"))?;
    }

    let options = hlsl::Options { shader_model: hlsl::ShaderModel::V6_0, ..Default::default() };
    let translated = hlsl::Writer::new(&mut String::new(), &options, &Default::default())
        .write(&module, &info, None)
        .map_err(untranslatable("DX12"))?;
    for entry in translated.entry_point_names {
        entry.map_err(untranslatable("DX12"))?;
    }
    Ok(())
}

fn untranslatable<E: ToString>(target: &'static str) -> impl Fn(E) -> Error {
    move |reason| Error::Untranslatable { target, reason: reason.to_string() }
}
