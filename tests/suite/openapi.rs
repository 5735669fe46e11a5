//! An API of 1,000 operations: what it costs a model, and whether a search finds the right one.
//! `tests/peers/test_openapi.py` calls real servers.

use serde_json::{Map, Value, json};
use toolcell::OpenApi;
use toolcell_agent::tokens;

use crate::support::{TestFolder, cell};

const OWNERS: [&str; 10] = [
    "customer",
    "supplier",
    "employee",
    "warehouse",
    "project",
    "company",
    "vehicle",
    "store",
    "course",
    "patient",
];
const THINGS: [&str; 20] = [
    "invoice",
    "address",
    "contract",
    "payment",
    "refund",
    "note",
    "document",
    "category",
    "schedule",
    "shipment",
    "discount",
    "review",
    "ticket",
    "license",
    "budget",
    "policy",
    "photo",
    "webhook",
    "report",
    "report template",
];

fn plural(noun: &str) -> String {
    match noun.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if noun.ends_with('s') => format!("{noun}es"),
        None => format!("{noun}s"),
    }
}

/// Returns a document with the wide schemas and long descriptions that large APIs have.
fn document() -> Value {
    let field = |index| (format!("attribute_number_{index}"), json!({"type": "string"}));
    let record = json!({"type": "object", "properties": Map::from_iter((0..15).map(field))});
    let schema = json!({"$ref": "#/components/schemas/Record"});
    let content = json!({"content": {"application/json": {"schema": schema}}});
    let mut paths = json!({});
    for (owner, thing) in OWNERS.into_iter().flat_map(|owner| THINGS.map(|thing| (owner, thing))) {
        let all = format!("/{}/{{{owner}_id}}/{}", plural(owner), plural(thing).replace(' ', "-"));
        let one = format!("{all}/{{id}}");
        for (path, method, verb, object) in [
            (&all, "get", "List", plural(thing)),
            (&all, "post", "Create", thing.into()),
            (&one, "get", "Get", thing.into()),
            (&one, "patch", "Update", thing.into()),
            (&one, "delete", "Delete", thing.into()),
        ] {
            paths[path][method] = json!({
                "operationId": format!("{verb} {owner} {object}").to_lowercase(),
                "summary": format!("{verb} a {owner}'s {object}"),
                "description": "To get, list, create, update or delete this, a customer's token \
                    needs the right policy. Each change is sent to the company's webhook, and \
                    shows in the next report and invoice.",
                "responses": {"200": content},
            });
            if ["post", "patch"].contains(&method) {
                paths[path][method]["requestBody"] = content.clone();
            }
        }
    }
    json!({"openapi": "3.1.0", "paths": paths, "components": {"schemas": {"Record": record}}})
}

fn large_api(folder: &TestFolder) -> OpenApi {
    folder.write("api.json", document().to_string());
    OpenApi::new(folder.path("api.json").to_string_lossy()).base_url("http://127.0.0.1:1")
}

#[tokio::test]
async fn disabling_more_operations_keeps_the_earlier_ones_disabled() {
    let folder = TestFolder::new();
    let api = large_api(&folder).disabled_tools(["delete_*"]).disabled_tools(["update_*"]);
    let description = cell().mount_openapi("erp", api).build().unwrap().description().await;
    assert!(description.contains("erp.* (600)"), "{description}");
}

#[tokio::test]
async fn a_thousand_operations_cost_little_and_are_found() {
    let folder = TestFolder::new();
    let cell = cell().mount_openapi("erp", large_api(&folder)).build().unwrap();
    let description = cell.description().await;
    assert!(description.contains("erp.* (1000)"), "{description}");
    let definition = json!({"name": "execute_code", "description": description, "input_schema": cell.input_schema()});
    let script = "import host_tools\nprint(host_tools.search('add a refund for a customer'))";
    let result = cell.run(script).await.unwrap().for_model();
    assert!(result.starts_with("[{'name': 'erp.create_customer_refund'"), "{result}");
    let costs = [definition.to_string(), json!({"code": script}).to_string(), result];
    let costs = costs.map(|text| tokens::of_text(&text));
    println!("tokens of the definition, the search and its result: {costs:?}");
    assert!(costs.iter().sum::<usize>() < 1500, "{costs:?}");

    for (query, wanted) in [
        ("remove the address of a supplier", "delete_supplier_address"),
        ("all policies of my company", "list_company_policies"),
        ("how do I change an employee's contract?", "update_employee_contract"),
        ("fetch one store report", "get_store_report"),
        ("new report template for stores", "create_store_report_template"),
        ("listing vehicle licenses", "list_vehicle_licenses"),
        ("deletePatientPhoto", "delete_patient_photo"),
        ("PATCH /projects/{project_id}/budgets/{id}", "update_project_budget"),
    ] {
        let script =
            format!("import host_tools\nprint(host_tools.search({query:?}, 1)[0]['name'])");
        let found = cell.run(script).await.unwrap().for_model();
        assert_eq!(found.trim(), format!("erp.{wanted}"), "{query}");
    }
}
