//! psycopg 3. The checks are in `driver.py`.

use crate::{output, serve};

#[test]
fn psycopg_gets_back_what_it_sends() {
    let served = serve(&[]);
    output(served.tool("python3").arg("tests/server/driver.py"));
}
