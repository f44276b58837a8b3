//! TPC-H's queries: tpchgen's templates, filled with the specification's validation parameters.

pub const QUERIES: std::ops::RangeInclusive<usize> = 1..=22;

const PARAMETERS: [&[&str]; 22] = [
    &["90"],
    &["15", "BRASS", "EUROPE"],
    &["BUILDING", "1995-03-15"],
    &["1993-07-01"],
    &["ASIA", "1994-01-01"],
    &["1994-01-01", "0.06", "24"],
    &["FRANCE", "GERMANY"],
    &["BRAZIL", "AMERICA", "ECONOMY ANODIZED STEEL"],
    &["green"],
    &["1993-10-01"],
    &["GERMANY"],
    &["MAIL", "SHIP", "1994-01-01"],
    &["special", "requests"],
    &["1995-09-01"],
    &["1996-01-01"],
    &["Brand#45", "MEDIUM POLISHED", "49", "14", "23", "45", "19", "3", "36", "9"],
    &["Brand#23", "MED BOX"],
    &["300"],
    &["Brand#12", "Brand#23", "Brand#34", "1", "10", "20"],
    &["forest", "1994-01-01", "CANADA"],
    &["SAUDI ARABIA"],
    &["13", "31", "23", "29", "30", "18", "17"],
];

/// Others that the specification allows.
const OTHER_PARAMETERS: [&[&str]; 22] = [
    &["67"],
    &["38", "COPPER", "AFRICA"],
    &["MACHINERY", "1995-03-27"],
    &["1996-11-01"],
    &["EUROPE", "1996-01-01"],
    &["1997-01-01", "0.03", "25"],
    &["JAPAN", "KENYA"],
    &["INDIA", "ASIA", "PROMO BRUSHED TIN"],
    &["salmon"],
    &["1994-06-01"],
    &["PERU"],
    &["AIR", "FOB", "1996-01-01"],
    &["express", "deposits"],
    &["1993-02-01"],
    &["1994-08-01"],
    &["Brand#21", "SMALL PLATED", "2", "7", "11", "28", "31", "40", "44", "50"],
    &["Brand#52", "JUMBO PKG"],
    &["313"],
    &["Brand#55", "Brand#11", "Brand#42", "7", "14", "29"],
    &["ivory", "1997-01-01", "ROMANIA"],
    &["VIETNAM"],
    &["10", "14", "20", "22", "26", "32", "34"],
];

/// The queries of which only the first rows are wanted, which the templates leave unsaid.
const LIMITS: [(usize, u32); 5] = [(2, 100), (3, 10), (10, 20), (18, 100), (21, 100)];

pub fn query(number: usize, scale: f64) -> String {
    at_scale(number, PARAMETERS[number - 1], scale)
}

pub fn other_query(number: usize, scale: f64) -> String {
    at_scale(number, OTHER_PARAMETERS[number - 1], scale)
}

fn at_scale(number: usize, parameters: &[&str], scale: f64) -> String {
    let fraction = format!("{:.12}", 0.0001 / scale);
    let mut parameters = parameters.to_vec();
    if number == 11 {
        parameters.push(fraction.trim_end_matches('0'));
    }
    query_with(number, &parameters)
}

/// One statement, without its `;`.
fn query_with(number: usize, parameters: &[&str]) -> String {
    let template = tpchgen::q_and_a::queries::query(number as i32).expect("TPC-H has 22 queries");
    let mut text = template.replace(":s", "0").replace("day (3)", "day");
    // From the last, so that `:1` is not found in `:10`.
    for (index, parameter) in parameters.iter().enumerate().rev() {
        text = text.replace(&format!(":{}", index + 1), parameter);
    }
    let statements: Vec<&str> = text.split(';').map(str::trim).collect();
    let mut sql =
        match statements[0].strip_prefix("create view").and_then(|view| view.split_once(" as")) {
            Some((name, body)) => format!("with{name} as ({body})\n{}", statements[1]),
            None => statements[0].to_owned(),
        };
    if let Some((_, rows)) = LIMITS.iter().find(|(limited, _)| *limited == number) {
        sql += &format!("\nlimit {rows}");
    }
    sql
}
