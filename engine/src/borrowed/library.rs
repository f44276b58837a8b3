//! DataFusion's functions and a few of ours, by name. `sql::semantics` steps in for those whose meaning differs.

use std::sync::{Arc, LazyLock};

use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};
use datafusion::{functions, functions_aggregate, functions_window};
use hashbrown::HashMap;

use crate::{Error, Result};

pub struct Library {
    pub scalars: HashMap<String, Arc<ScalarUDF>>,
    /// Those that only `sql::semantics` calls.
    own_scalars: HashMap<String, Arc<ScalarUDF>>,
    pub aggregates: HashMap<String, Arc<AggregateUDF>>,
    pub windows: HashMap<String, Arc<WindowUDF>>,
    pub options: Arc<ConfigOptions>,
}

pub static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    macro_rules! by_name {
        ($functions:expr) => {{
            let mut names = HashMap::new();
            for function in $functions {
                let aliases = function.aliases().iter().map(String::as_str);
                for name in aliases.chain([function.name()]) {
                    names.insert(name.to_owned(), function.clone());
                }
            }
            names
        }};
    }
    let aggregates = functions_aggregate::all_default_aggregate_functions().into_iter();
    let is_kept =
        |function: &Arc<AggregateUDF>| !["percentile_cont", "median"].contains(&function.name());
    let aggregates = aggregates.filter(is_kept).chain(super::ordered_set::all());
    let mut options = ConfigOptions::default();
    options.execution.time_zone = "+00:00".parse().ok();
    let options = Arc::new(options);
    let configured = |function: Arc<ScalarUDF>| {
        // `now` alone reads the zone when it is made; the others would stop returning TIMESTAMP.
        let updated =
            (function.name() == "now").then(|| function.inner().with_updated_config(&options));
        updated.flatten().map_or(function, Arc::new)
    };
    // Arrow's own types and casts have no place in our SQL.
    let scalars = functions::all_default_functions().into_iter();
    let scalars = scalars.filter(|function| {
        !function.name().starts_with("arrow_") && function.name() != "with_metadata"
    });
    Library {
        scalars: by_name!(scalars.map(configured)),
        own_scalars: by_name!(super::scalars::all()),
        aggregates: by_name!(aggregates),
        windows: by_name!(functions_window::all_default_window_functions()),
        options,
    }
});

pub fn scalar(name: &str) -> Result<&'static Arc<ScalarUDF>> {
    LIBRARY.own_scalars.get(name).or(LIBRARY.scalars.get(name)).ok_or_else(|| missing(name))
}

pub fn aggregate(name: &str) -> Result<&'static Arc<AggregateUDF>> {
    LIBRARY.aggregates.get(name).ok_or_else(|| missing(name))
}

fn missing(name: &str) -> Error {
    Error::unsupported(format!("the function {name}"))
}
