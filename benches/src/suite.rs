//! The benchmarks: their tables and their queries.

use penstock::BatchSource;
use penstock_cli::tpch;
use tpcdsgen::config::{Session, SessionBuilder};
use tpcdsgen_arrow as ds;

use crate::{Options, Result, duckdb, events};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Serialize, serde::Deserialize)]
pub enum Suite {
    Tpch,
    Tpcds,
    Events,
}

type Generator = fn(Session) -> BatchSource;

macro_rules! generators {
    ($($table:ident: $batches:ident),* $(,)?) => {
        [$((stringify!($table), |session| Box::new(ds::$batches::new(session)))),*]
    };
}

const TPCDS_TABLES: [(&str, Generator); 24] = generators![
    call_center: CallCenterArrow, catalog_page: CatalogPageArrow,
    catalog_returns: CatalogReturnsArrow, catalog_sales: CatalogSalesArrow,
    customer: CustomerArrow, customer_address: CustomerAddressArrow,
    customer_demographics: CustomerDemographicsArrow, date_dim: DateDimArrow,
    household_demographics: HouseholdDemographicsArrow, income_band: IncomeBandArrow,
    inventory: InventoryArrow, item: ItemArrow, promotion: PromotionArrow, reason: ReasonArrow,
    ship_mode: ShipModeArrow, store: StoreArrow, store_returns: StoreReturnsArrow,
    store_sales: StoreSalesArrow, time_dim: TimeDimArrow, warehouse: WarehouseArrow,
    web_page: WebPageArrow, web_returns: WebReturnsArrow, web_sales: WebSalesArrow,
    web_site: WebSiteArrow,
];

impl Suite {
    /// As the command line spells it.
    pub fn name(self) -> &'static str {
        match self {
            Suite::Tpch => "tpch",
            Suite::Tpcds => "tpcds",
            Suite::Events => "events",
        }
    }

    pub fn tables(self) -> Vec<&'static str> {
        match self {
            Suite::Tpch => tpch::TABLES.to_vec(),
            Suite::Tpcds => TPCDS_TABLES.iter().map(|(table, _)| *table).collect(),
            Suite::Events => vec!["events"],
        }
    }

    pub fn generate(self, table: &str, scale: f64) -> Result<Vec<BatchSource>> {
        Ok(match self {
            Suite::Tpch => tpch::generate(table, scale),
            Suite::Tpcds => {
                let (_, generator) =
                    TPCDS_TABLES.iter().find(|(name, _)| *name == table).ok_or("no such table")?;
                vec![generator(SessionBuilder::new().with_scale_factor(scale).build()?)]
            }
            Suite::Events => events::generate(scale)?,
        })
    }

    /// Every query, with its number.
    pub fn queries(self, options: &Options) -> Result<Vec<(usize, String)>> {
        use penstock_tests::tpch::{QUERIES, other_query, query};
        match (self, options.other_literals) {
            (Suite::Tpch, is_other) => {
                let query = if is_other { other_query } else { query };
                Ok(QUERIES.map(|number| (number, query(number, options.scale))).collect())
            }
            (_, true) => Err("only TPC-H has other literals".into()),
            (Suite::Tpcds, _) => duckdb::tpcds_queries(options),
            (Suite::Events, _) => Ok(events::queries()),
        }
    }
}
