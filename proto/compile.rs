//! Compiles `proto/` without protoc.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost::Message;
use prost_types::field_descriptor_proto::Type;
use prost_types::{DescriptorProto, FileDescriptorSet};

/// Fields that carry callers' bytes. Decoding them as strings would fail the
/// call on invalid UTF-8, and Envoy lets a request through when the call fails.
const RAW_FIELDS: [(&str, &str); 3] = [("RateLimitRequest", "domain"), ("Entry", "key"), ("Entry", "value")];

pub fn run() -> Result<(), Box<dyn Error>> {
    let mut files: FileDescriptorSet = protox::compile(["envoy/service/ratelimit/v3/rls.proto"], ["proto"])?;

    // Reflection serves the files as written, so that grpcurl takes plain text.
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("rls.bin"), files.encode_to_vec())?;

    files.file.iter_mut().flat_map(|file| &mut file.message_type).for_each(retype_raw_fields);
    tonic_prost_build::configure()
        .build_client(false)
        .build_transport(false)
        .bytes(".envoy")
        .codec_path("crate::server::codec::Codec")
        .include_file("proto.rs")
        .compile_fds(files)?;

    let xds_folder = PathBuf::from(env::var("OUT_DIR")?).join("xds");
    fs::create_dir_all(&xds_folder)?;
    let xds = ["envoy/service/discovery/v3/ads.proto", "ratelimit/config/ratelimit/v3/rls_conf.proto"];
    tonic_prost_build::configure()
        .build_server(false)
        .build_transport(false)
        .out_dir(xds_folder)
        .include_file("proto.rs")
        .compile_fds(protox::compile(xds, ["proto"])?)?;
    Ok(())
}

fn retype_raw_fields(message: &mut DescriptorProto) {
    let name = message.name().to_owned();
    for field in &mut message.field {
        if RAW_FIELDS.contains(&(name.as_str(), field.name())) {
            field.set_type(Type::Bytes);
        }
    }
    message.nested_type.iter_mut().for_each(retype_raw_fields);
}
