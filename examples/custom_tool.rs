//! Gives scripts a Rust function to call. Run it with `cargo run --release --example custom_tool`.

use schemars::JsonSchema;
use serde::Deserialize;
use toolcell::{Cell, Tool, ToolError};

#[derive(Deserialize, JsonSchema)]
struct Query {
    /// The product's name, such as "tea".
    product: String,
}

async fn price(query: Query) -> Result<u32, ToolError> {
    match query.product.as_str() {
        "tea" => Ok(350),
        "cake" => Ok(425),
        other => Err(ToolError::not_found(format!("{other} is not on the menu"))),
    }
}

#[tokio::main]
async fn main() -> Result<(), toolcell::Error> {
    let cell = Cell::builder()
        .tool(Tool::new("price", "The price of a product, in cents.", price).read_only())
        .build()?;
    let result = cell.run(include_str!("custom_tool.py")).await?;
    print!("{}", result.for_model());
    Ok(())
}
