//! Variance and its family, as expressions over variances, covariances, counts and averages.
//!
//! Each executor computes those stably, and the cases that PostgreSQL makes NULL are decided here.

use datafusion::arrow::datatypes::DataType::Float64;

use super::aggregate::{Aggregates, Written};
use super::cast::cast;
use super::compare::compare;
use super::function::library_call;
use crate::Result;
use crate::borrowed::library;
use crate::plan::Arithmetic::{Divide, Multiply, Subtract};
use crate::plan::{Comparison, Expr, Value};

/// Two variances between this and its inverse have a product that a double holds.
const MODERATE: f64 = 1e150;

/// The value of the call, if it is one of the family.
pub fn call(aggregates: &mut Aggregates, name: &str, written: &Written) -> Result<Option<Expr>> {
    let is_number = |arg: &Expr| arg.data_type.is_numeric() || arg.data_type.is_null();
    if !written.args.iter().all(is_number) {
        return Ok(None);
    }
    // A row counts only if it has every argument.
    let doubles = written.args.iter().map(|arg| cast(arg.clone(), &Float64));
    let kept = |(index, arg): (usize, Result<Expr>)| {
        let others = written.args.iter().enumerate().filter(|(other, _)| *other != index);
        let present = others.map(|(_, other)| other.clone().is_null().negate());
        let kept = Expr::all_of(written.filter.clone().into_iter().chain(present));
        Ok(Expr::case([(kept, arg?)], Expr::null(Float64)))
    };
    let args = doubles.enumerate().map(kept).collect::<Result<Vec<_>>>()?;
    let mut family = Family { aggregates, distinct: written.distinct };
    match (name, &args[..]) {
        ("var" | "var_pop", [x]) => family.variance(name, x, written).map(Some),
        ("stddev", [x]) => root(family.variance("var", x, written)?).map(Some),
        ("stddev_pop", [x]) => root(family.variance("var_pop", x, written)?).map(Some),
        (_, [y, x]) if !written.distinct => family.of_pairs(name, y, x),
        _ => Ok(None),
    }
}

struct Family<'a, 'b> {
    aggregates: &'a mut Aggregates<'b>,
    distinct: bool,
}

impl Family<'_, '_> {
    fn moment(&mut self, name: &str, args: &[&Expr]) -> Result<Expr> {
        let args = args.iter().copied().cloned().collect();
        let written = Written { args, distinct: self.distinct, ..Written::default() };
        self.aggregates.borrowed(library::aggregate(name)?, written)
    }

    /// `double` is the argument of the call that was `written`.
    fn variance(&mut self, name: &str, double: &Expr, written: &Written) -> Result<Expr> {
        let argument = written.kept(written.args[0].clone());
        // Two distinct values may have one square.
        if !self.distinct
            && !argument.is_volatile()
            && let Some(exact) = self.aggregates.exact_variance(argument, name == "var")?
        {
            return Ok(exact);
        }
        self.moment(name, &[double])
    }

    fn of_pairs(&mut self, name: &str, y: &Expr, x: &Expr) -> Result<Option<Expr>> {
        Ok(Some(match name {
            "covar_samp" | "covar_pop" => self.moment(name, &[y, x])?,
            "regr_count" => self.aggregates.count(x.clone(), false),
            "regr_avgx" => self.aggregates.average(x.clone(), false)?,
            "regr_avgy" => self.aggregates.average(y.clone(), false)?,
            "regr_sxx" => self.total("var_pop", &[x])?,
            "regr_syy" => self.total("var_pop", &[y])?,
            "regr_sxy" => self.total("covar_pop", &[y, x])?,
            "regr_slope" => self.slope(y, x)?,
            "regr_intercept" => {
                let [mean_y, mean_x] =
                    [y, x].map(|arg| self.aggregates.average(arg.clone(), false));
                let rise = self.slope(y, x)?.arithmetic(Multiply, mean_x?, Float64);
                mean_y?.arithmetic(Subtract, rise, Float64)
            }
            "regr_r2" => {
                let [flat_y, flat_x] = [y, x].map(|arg| is_zero(self.moment("var_pop", &[arg])?));
                let (covariance, spread) =
                    (self.moment("covar_pop", &[y, x])?, self.moment("var_pop", &[y])?);
                let back = covariance.arithmetic(Divide, spread, Float64);
                let explained = self.slope(y, x)?.arithmetic(Multiply, back, Float64);
                Expr::case([(flat_x?, Expr::null(Float64)), (flat_y?, double(1.0))], explained)
            }
            "corr" => self.correlation(y, x)?,
            _ => return Ok(None),
        }))
    }

    /// A mean over the pairs, times their count.
    fn total(&mut self, mean: &str, args: &[&Expr]) -> Result<Expr> {
        let count = cast(self.aggregates.count(args[0].clone(), false), &Float64)?;
        Ok(self.moment(mean, args)?.arithmetic(Multiply, count, Float64))
    }

    fn slope(&mut self, y: &Expr, x: &Expr) -> Result<Expr> {
        ratio(self.moment("covar_pop", &[y, x])?, self.moment("var_pop", &[x])?)
    }

    fn correlation(&mut self, y: &Expr, x: &Expr) -> Result<Expr> {
        let (a, b) = (self.moment("var_pop", &[y])?, self.moment("var_pop", &[x])?);
        let mut moderate = Vec::new();
        for variance in [&a, &b] {
            moderate.push(compare(Comparison::Less, variance.clone(), double(MODERATE))?);
            moderate.push(compare(
                Comparison::Greater,
                variance.clone(),
                double(MODERATE.recip()),
            )?);
        }
        // One root rounds less, so that a straight line gives exactly 1.
        let together = root(a.clone().arithmetic(Multiply, b.clone(), Float64))?;
        let apart = root(a)?.arithmetic(Multiply, root(b)?, Float64);
        ratio(
            self.moment("covar_pop", &[y, x])?,
            Expr::case([(Expr::all_of(moderate), together)], apart),
        )
    }
}

fn double(value: f64) -> Expr {
    Expr::literal(Value::float(value), Float64)
}

fn root(value: Expr) -> Result<Expr> {
    library_call("sqrt", vec![value])
}

fn is_zero(value: Expr) -> Result<Expr> {
    compare(Comparison::Equal, value, double(0.0))
}

/// NULL where the divisor is zero.
fn ratio(dividend: Expr, divisor: Expr) -> Result<Expr> {
    let flat = (is_zero(divisor.clone())?, Expr::null(Float64));
    Ok(Expr::case([flat], dividend.arithmetic(Divide, divisor, Float64)))
}
