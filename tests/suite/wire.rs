//! Holds `proto/` to the copy of Envoy's API in the envoy-types crate, through what reflection serves.

use std::path::{Path, PathBuf};
use std::process::Command;

use prost::Message;
use prost_reflect::{DescriptorPool, FieldDescriptor, Kind};
use prost_types::FileDescriptorProto;
use tokio_stream::StreamExt;

use crate::support::weir::Weir;

const SERVICE: &str = "envoy.service.ratelimit.v3.RateLimitService";

/// Newer than that crate. The tests with a real Envoy cover it.
const NOT_IN_THE_COPY: &str = "unit_multiplier";

fn independent_copy() -> DescriptorPool {
    let metadata = Command::new(env!("CARGO")).args(["metadata", "--format-version=1", "--locked"]).output().unwrap();
    let metadata: serde_json::Value = serde_json::from_slice(&metadata.stdout).unwrap();
    let package =
        metadata["packages"].as_array().unwrap().iter().find(|package| package["name"] == "envoy-types").unwrap();
    let protos = Path::new(package["manifest_path"].as_str().unwrap()).with_file_name("proto");
    let includes: Vec<PathBuf> = protos.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    let mut compiler = protox::Compiler::new(includes).unwrap();
    compiler.open_file("envoy/service/ratelimit/v3/rls.proto").unwrap();
    compiler.descriptor_pool()
}

/// Asks one version of the reflection service for the service's file and its imports.
macro_rules! reflect {
    ($version:ident, $channel:expr) => {{
        use tonic_reflection::pb::$version::server_reflection_request::MessageRequest;
        use tonic_reflection::pb::$version::server_reflection_response::MessageResponse;
        use tonic_reflection::pb::$version::{
            ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
        };

        let mut files: Vec<FileDescriptorProto> = Vec::new();
        let mut wanted = vec![MessageRequest::FileContainingSymbol(SERVICE.into())];
        while let Some(message_request) = wanted.pop() {
            let request = tokio_stream::once(ServerReflectionRequest {
                host: String::new(),
                message_request: Some(message_request),
            });
            let mut replies = ServerReflectionClient::new($channel.clone())
                .server_reflection_info(request)
                .await
                .unwrap()
                .into_inner();
            let reply = replies.next().await.unwrap().unwrap().message_response;
            let Some(MessageResponse::FileDescriptorResponse(found)) = reply else { panic!("{reply:?}") };
            let file = FileDescriptorProto::decode(&found.file_descriptor_proto[0][..]).unwrap();
            wanted.extend(file.dependency.iter().cloned().map(MessageRequest::FileByFilename));
            files.retain(|known| known.name != file.name);
            files.push(file);
        }
        let mut pool = DescriptorPool::new();
        pool.add_file_descriptor_protos(files).unwrap();
        pool
    }};
}

fn shape(field: &FieldDescriptor) -> (u32, bool, String) {
    let kind = match field.kind() {
        Kind::Message(message) => message.full_name().to_owned(),
        Kind::Enum(choices) => choices.full_name().to_owned(),
        scalar => format!("{scalar:?}"),
    };
    (field.number(), field.is_list(), kind)
}

#[tokio::test]
async fn every_field_enum_and_method_is_envoys() {
    let weir = Weir::serve("domain: d", &[]);
    let (channel, theirs) = (weir.client().await.channel, independent_copy());
    for ours in [reflect!(v1, channel), reflect!(v1alpha, channel)] {
        let mut compared = 0;
        for message in ours.all_messages().filter(|message| message.full_name().starts_with("envoy.")) {
            let their_message = theirs.get_message_by_name(message.full_name()).unwrap();
            for field in message.fields().filter(|field| field.name() != NOT_IN_THE_COPY) {
                assert_eq!(shape(&field), shape(&their_message.get_field_by_name(field.name()).unwrap()));
                compared += 1;
            }
        }
        assert_eq!(compared, 28);

        for choices in ours.all_enums() {
            let values = |pool: &DescriptorPool| {
                let values = pool.get_enum_by_name(choices.full_name()).unwrap();
                values
                    .values()
                    .map(|value| (value.number(), value.name().to_owned()))
                    .collect::<std::collections::BTreeSet<_>>()
            };
            assert_eq!(values(&ours), values(&theirs));
        }
        let method = |pool: &DescriptorPool| {
            let method = pool.get_service_by_name(SERVICE).unwrap().methods().next().unwrap();
            [method.name(), method.input().full_name(), method.output().full_name()].map(str::to_owned)
        };
        assert_eq!(method(&ours), method(&theirs));
    }
}
