//! Holds the OpenAPI document to the routes.

use boon::{Compiler, Schemas};
use serde_json::{Value, json};

use super::{api, example, operations, send, two_per_user, with_a_tally};
use crate::support::weir::Weir;

fn assert_fits(document: &Value, schema: &Value, value: &Value) {
    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    compiler.enable_format_assertions();
    compiler.add_resource("urn:api", json!({"allOf": [schema], "components": document["components"]})).unwrap();
    let index = compiler.compile("urn:api", &mut schemas).unwrap();
    schemas.validate(value, index).unwrap_or_else(|error| panic!("{error:#}\n{value}"));
}

fn content(described: &Value) -> &Value {
    described["content"]["application/json"].get("schema").unwrap()
}

#[tokio::test]
async fn each_operation_takes_and_gives_what_the_document_says() {
    let (_redis, weir) = with_a_tally(&[]);
    let document = api(&weir, "GET /api/openapi.json", json!({})).await;
    let operations = operations(&weir).await;
    assert!(operations.len() >= 10);
    for (operation, described) in operations {
        let input = example(&operation);
        match described["parameters"].as_array() {
            None => assert_fits(&document, content(&described["requestBody"]), &input),
            Some(parameters) => {
                for (name, value) in input.as_object().unwrap() {
                    assert_fits(
                        &document,
                        &parameters.iter().find(|found| found["name"] == *name).unwrap()["schema"],
                        value,
                    );
                }
                for name in parameters.iter().filter(|found| found["required"] == true).map(|found| &found["name"]) {
                    let mut partial = input.clone();
                    partial.as_object_mut().unwrap().remove(name.as_str().unwrap()).unwrap();
                    let reply = send(&weir, &operation, &partial, &[]).await;
                    assert_eq!(reply.status, 400, "{operation} without {name}");
                    let error = serde_json::from_str(&reply.body).unwrap();
                    assert_fits(&document, content(&described["responses"]["default"]), &error);
                }
            }
        }
        let answer = api(&weir, &operation, input).await;
        assert_fits(&document, content(&described["responses"]["200"]), &answer);
        // An empty list would fit any schema.
        for list in ["refused", "unmatched", "rules", "exceptions", "counters", "statuses", "steps", "totals"] {
            assert_ne!(answer[list], json!([]), "{operation}");
        }
    }
}

#[tokio::test]
async fn no_other_method_or_path_answers() {
    let weir = Weir::serve(&two_per_user(), &[]);
    let documented: Vec<_> = operations(&weir).await.into_iter().map(|(operation, _)| operation).collect();
    for path in documented.iter().map(|operation| operation.split_once(' ').unwrap().1) {
        for method in ["GET", "PUT", "POST", "PATCH", "DELETE", "OPTIONS"] {
            let operation = format!("{method} {path}");
            if !documented.contains(&operation) {
                assert_eq!(send(&weir, &operation, &json!({}), &[]).await.status, 405, "{operation}");
            }
        }
    }
    assert_eq!(send(&weir, "GET /api/other", &json!({}), &[]).await.status, 404);
}

#[tokio::test]
async fn the_manual_lists_each_operation() {
    let (weir, manual) = (Weir::serve(&two_per_user(), &[]), include_str!("../../../docs/operating.md"));
    for (operation, _) in operations(&weir).await {
        assert!(manual.contains(&format!("| `{operation}` |")), "docs/operating.md lacks {operation}");
    }
}
