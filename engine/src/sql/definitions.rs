//! Views, SQL functions and saved queries.
//!
//! Each is stored as the text that the user wrote, and is bound anew whenever it is used. So a
//! view follows its tables as they change, and fails by name if one is gone.

use std::ops::ControlFlow;

use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, Expr, visit_expressions};
use penstock_storage::{Change, DefinitionKind as Kind, DefinitionName};

use super::statements::schemas::{self, PUBLIC};
use super::syntax::{cast, draws, has_subquery, lone_call, substitute};
use super::type_names::column_type;
use super::{Binder, Command, intrinsics, names, parse, respell};
use crate::access::{Object, Right};
use crate::borrowed::library::LIBRARY;
use crate::files::options::is_secret;
use crate::plan::TableRef;
use crate::{Error, Result};

/// Views within views, or functions within functions. One that names itself ends here.
const MAX_DEPTH: usize = 64;
/// Expressions in one call of a function, once its arguments stand wherever it names them.
const MAX_EXPANSION: usize = 100_000;

const PIN: &str = "\n-- Its columns stand for ";
/// A view's names are looked up as they were when it was made. The default path is not written.
const PATH: &str = "\n-- Its search path is ";

/// Functions and saved queries belong to the database, and are kept under its first schema.
pub fn named(binder: Binder, kind: Kind, name: &str) -> DefinitionName {
    DefinitionName { kind, schema: binder.schema_key(None, PUBLIC), name: name.to_owned() }
}

pub fn view_name(view: &TableRef) -> DefinitionName {
    DefinitionName { schema: view.schema.clone(), kind: Kind::View, name: view.name.clone() }
}

fn deeper(binder: Binder) -> Result<Binder> {
    if binder.depth == MAX_DEPTH {
        return Err(Error::PastLimit {
            what: "the nesting of views or functions, which may name themselves,",
            limit: MAX_DEPTH,
        });
    }
    Ok(Binder { depth: binder.depth + 1, ..binder })
}

fn define(binder: Binder, name: DefinitionName, text: &str, replaces: bool) -> Result<Command> {
    let lower = text.to_lowercase();
    if lower.contains("read_")
        && lower.split(|own: char| !own.is_alphanumeric() && own != '_').any(is_secret)
    {
        return Err(Error::invalid(format!(
            "the text of {name} would show its S3 secret to all who read the catalog; put that in a foreign table"
        )));
    }
    let mut changes = binder.schema_requirement(&name.schema)?;
    changes.push(Change::Define { name, text: text.to_owned(), replaces });
    Ok(Command::Change(changes))
}

/// What its user wrote.
pub fn text<'a>(binder: Binder<'a>, name: DefinitionName) -> Result<&'a str> {
    binder
        .snapshot
        .definition(&name)
        .ok_or_else(|| penstock_storage::Error::NoDefinition { name }.into())
}

pub fn view_text<'a>(binder: Binder<'a>, view: &TableRef) -> Result<&'a str> {
    let text = text(binder, view_name(view))?;
    Ok([PATH, PIN].into_iter().fold(text, |text, mark| text.split(mark).next().unwrap_or_default()))
}

/// The text of a function or a saved query that the role may call.
pub fn callable<'a>(binder: Binder<'a>, kind: Kind, name: &str) -> Result<&'a str> {
    let name = named(binder, kind, name);
    let text = text(binder, name.clone())?;
    binder.authority.require(Right::Execute, &Object::Defined(name)).map(|()| text)
}

fn noted_path(text: &str) -> Option<Vec<String>> {
    serde_json::from_str(text.rsplit_once(PATH)?.1.lines().next()?).ok()
}

pub fn drop_all(binder: Binder, names: Vec<DefinitionName>, if_exists: bool) -> Command {
    let is_due = |name: &DefinitionName| !if_exists || binder.snapshot.definition(name).is_some();
    Command::Change(
        names.into_iter().filter(is_due).map(|name| Change::Undefine { name }).collect(),
    )
}

pub fn create_view(
    binder: Binder,
    name: &TableRef,
    view: ast::CreateView,
    sql: &str,
) -> Result<Command> {
    if view.materialized
        || view.temporary
        || name.schema == penstock_storage::TEMPORARY_SCHEMA
        || view.options != ast::CreateTableOptions::None
    {
        return Err(Error::unsupported(
            "a view that is materialized or temporary, or has options,",
        ));
    }
    // A dump of the database brings each view's note with it.
    let noted = noted_path(sql);
    let path = noted.as_deref().unwrap_or(binder.path);
    let is_noted = noted.is_some() || path == [PUBLIC];
    let note =
        if is_noted { String::new() } else { format!("{PATH}{}", serde_json::Value::from(path)) };
    let binder =
        Binder { defining: Some(name), database: schemas::split(&name.schema).0, path, ..binder };
    let (name, replaces) = (view_name(name), view.or_replace);
    if view.if_not_exists && binder.snapshot.definition(&name).is_some() {
        return Ok(Command::Change(Vec::new()));
    }
    let (plan, renamed) = view_plan(binder, view)?;
    binder.typed(plan, None)?;
    define(binder, name, &format!("{sql}{note}{}", pin(&renamed)), replaces)
}

pub fn view(binder: Binder, name: &TableRef) -> Result<Option<LogicalPlan>> {
    let text = binder.snapshot.definition(&view_name(name));
    match text.map(parse::statement).transpose()? {
        Some(_) if binder.defining == Some(name) => {
            Err(Error::invalid(format!("view \"{}\" would read itself", name.name)))
        }
        Some(ast::Statement::CreateView(view)) => {
            let path = &text.and_then(noted_path).unwrap_or_else(|| vec![PUBLIC.to_owned()]);
            let owner = binder.owner_of(name);
            let binder = deeper(binder)?.as_role(&owner);
            let binder = Binder { database: schemas::split(&name.schema).0, path, ..binder };
            let (plan, renamed) = view_plan(binder, view)?;
            let is_pinned = |text: &&str| !renamed.is_empty() && text.contains(PIN);
            if text.filter(is_pinned).is_some_and(|text| !text.ends_with(&pin(&renamed))) {
                return Err(Error::invalid(format!(
                    "the columns that view \"{}\" renames have changed; create it again",
                    name.name
                )));
            }
            Ok(Some(plan))
        }
        _ => Ok(None),
    }
}

/// A view's own column names go by position, and `*` may come to mean other columns. So the names
/// that they stood for are kept in a comment after its text.
fn pin(renamed: &[String]) -> String {
    let names = serde_json::Value::from(renamed);
    if renamed.is_empty() { String::new() } else { format!("{PIN}{names}") }
}

/// Also returns the columns that the view renames, if it has a `*`.
fn view_plan(binder: Binder, view: ast::CreateView) -> Result<(LogicalPlan, Vec<String>)> {
    let has_star = view.query.to_string().contains('*');
    let plan = binder.logical(view.query)?;
    let columns = plan.schema().columns();
    if view.columns.len() > columns.len() {
        return Err(Error::invalid("the view names more columns than its query has"));
    }
    let pinned = columns[..view.columns.len()].iter().filter(|_| has_star);
    let pinned = pinned.map(|column| names::shown(&column.name)).collect();
    let mut taken = hashbrown::HashSet::new();
    let mut renamed = Vec::new();
    for (position, column) in columns.into_iter().enumerate() {
        let name = view
            .columns
            .get(position)
            .map_or_else(|| names::shown(&column.name), |own| names::identifier(&own.name));
        if !taken.insert(name.clone()) {
            return Err(Error::invalid(format!("column \"{name}\" is named more than once")));
        }
        renamed.push(datafusion::logical_expr::Expr::Column(column).alias(name));
    }
    Ok((LogicalPlanBuilder::from(plan).project(renamed)?.build()?, pinned))
}

pub fn simple_name(written: &ast::ObjectName) -> Result<String> {
    match written.0.as_slice() {
        [ast::ObjectNamePart::Identifier(name)] => Ok(names::identifier(name)),
        _ => Err(Error::invalid(format!("{written} must be a name without a schema or a table"))),
    }
}

pub fn create_function(
    binder: Binder,
    function: ast::CreateFunction,
    sql: &str,
) -> Result<Command> {
    let name = simple_name(&function.name)?;
    let is_built_in = LIBRARY.scalars.contains_key(&name)
        || LIBRARY.aggregates.contains_key(&name)
        || LIBRARY.windows.contains_key(&name);
    if is_built_in || intrinsics::named(&name).is_some() || respell::is_respelled(&name) {
        return Err(Error::invalid(format!("{name} is a built-in function")));
    }
    let nulls = vec![Expr::value(ast::Value::Null); function.args.iter().flatten().count()];
    let replaces = function.or_replace;
    let mut trial = parse::query("SELECT $1")?;
    substitute(&mut trial, &[], &[expand(binder, function, nulls)?]);
    binder.query(trial, None)?;
    define(binder, named(binder, Kind::Function, &name), sql, replaces)
}

/// The body of the user's function `name` over these arguments, if there is such a function.
pub fn expand_function(binder: Binder, name: &str, args: &[&mut Expr]) -> Result<Option<Expr>> {
    let is_defined = binder.snapshot.definition(&named(binder, Kind::Function, name)).is_some();
    match is_defined
        .then(|| parse::statement(callable(binder, Kind::Function, name)?))
        .transpose()?
    {
        Some(ast::Statement::CreateFunction(function)) => {
            expand(deeper(binder)?, function, args.iter().map(|arg| (**arg).clone()).collect())
                .map(Some)
        }
        _ => Ok(None),
    }
}

fn expand(binder: Binder, function: ast::CreateFunction, args: Vec<Expr>) -> Result<Expr> {
    if let Some(language) =
        function.language.as_ref().filter(|language| !language.value.eq_ignore_ascii_case("sql"))
    {
        return Err(Error::unsupported(format!("LANGUAGE {}", language.value.to_uppercase())));
    }
    let parameters = function.args.unwrap_or_default();
    let is_strict = function
        .called_on_null
        .is_some_and(|on_null| on_null != ast::FunctionCalledOnNull::CalledOnNullInput);
    let has_extras = is_strict
        || parameters
            .iter()
            .any(|parameter| parameter.mode.is_some() || parameter.default_expr.is_some());
    let (Some(ast::FunctionReturnType::DataType(result)), false) =
        (function.return_type, has_extras)
    else {
        return Err(Error::unsupported(
            "a function that is STRICT, has defaults or modes, or does not return one value,",
        ));
    };
    if args.len() != parameters.len() {
        return Err(Error::invalid(format!(
            "{} takes {} arguments",
            function.name,
            parameters.len()
        )));
    }
    column_type(&result)?;
    let mut body = body(function.function_body)?;
    respell::respell(binder, &mut body)?;
    let names: Vec<String> = parameters
        .iter()
        .map(|parameter| parameter.name.as_ref().map(names::identifier).unwrap_or_default())
        .collect();
    let typed: Vec<Expr> = args
        .into_iter()
        .zip(parameters)
        .map(|(arg, parameter)| cast(arg, parameter.data_type))
        .collect();
    for position in (0..typed.len()).filter(|position| draws(&typed[*position])) {
        let (mut trial, mut uses) = (body.clone(), 0);
        let marker =
            |own| Expr::value(ast::Value::Placeholder(format!("argument {}", own == position)));
        substitute(&mut trial, &names, &(0..typed.len()).map(marker).collect::<Vec<_>>());
        let _ = visit_expressions(&trial, |part| {
            uses += usize::from(*part == marker(position));
            ControlFlow::<()>::Continue(())
        });
        if uses > 1 {
            return Err(Error::unsupported(
                "a random argument to a function that uses it more than once",
            ));
        }
    }
    substitute(&mut body, &names, &typed);

    let mut size = 0..MAX_EXPANSION;
    if visit_expressions(&body, |_| {
        size.next().map_or(ControlFlow::Break(()), |_| ControlFlow::Continue(()))
    })
    .is_break()
    {
        return Err(Error::PastLimit {
            what: "the size of a function's body with its arguments",
            limit: MAX_EXPANSION,
        });
    }
    Ok(cast(body, result))
}

/// The expression of `AS $$ SELECT expression $$` or of `RETURN expression`.
fn body(written: Option<ast::CreateFunctionBody>) -> Result<Expr> {
    use ast::CreateFunctionBody::{AsAfterOptions, AsBeforeOptions, Return};
    let unsupported = || {
        Error::unsupported(
            "a function whose body is not one SELECT of one expression, without FROM,",
        )
    };
    let value = match written {
        Some(Return(value)) => value,
        Some(
            AsBeforeOptions { body: Expr::Value(text), .. } | AsAfterOptions(Expr::Value(text)),
        ) => {
            let query = parse::query(&text.into_string().ok_or_else(unsupported)?)?;
            match query.body.as_select().map(|select| select.projection.as_slice()) {
                Some(
                    [
                        item @ (ast::SelectItem::UnnamedExpr(value)
                        | ast::SelectItem::ExprWithAlias { expr: value, .. }),
                    ],
                ) if query.to_string() == format!("SELECT {item}") => value.clone(),
                _ => return Err(unsupported()),
            }
        }
        _ => return Err(unsupported()),
    };
    // A subquery's columns could be taken for parameters.
    if has_subquery(&value) { Err(unsupported()) } else { Ok(value) }
}

pub fn saved_query<'a>(binder: Binder<'a>, name: &str) -> Result<&'a str> {
    callable(binder, Kind::SavedQuery, name)
}

/// The command of `SELECT SAVE_QUERY(...)` and its kin, if that is what `query` is.
pub fn saved_query_utility(binder: Binder, query: &ast::Query) -> Result<Option<Command>> {
    const UTILITIES: [&str; 4] =
        ["save_query", "execute_saved_query", "recompile_saved_query", "drop_saved_query"];
    let call = query.body.as_select().and_then(lone_call);
    let Some((utility, args)) = call.filter(|(name, _)| UTILITIES.contains(&name.as_str())) else {
        return Ok(None);
    };
    let text = |position: usize| match args.get(position) {
        Some(Expr::Value(value)) if let Some(text) = value.clone().into_string() => Ok(text),
        _ => Err(Error::invalid(format!(
            "argument {} of {utility} must be a quoted text",
            position + 1
        ))),
    };
    let name = text(0)?;
    let check = |sql: &str| {
        let (mut query, parameters) = parse::query_with_parameters(sql)?;
        substitute(&mut query, &[], &vec![Expr::value(ast::Value::Null); parameters]);
        binder.query(query, None)
    };
    Ok(Some(match utility.as_str() {
        "save_query" => check(&text(1)?).and_then(|_| {
            define(binder, named(binder, Kind::SavedQuery, &name), &text(1)?, false)
        })?,
        "recompile_saved_query" => {
            check(saved_query(binder, &name)?).map(|_| Command::Change(Vec::new()))?
        }
        "drop_saved_query" => drop_all(binder, vec![named(binder, Kind::SavedQuery, &name)], false),
        _ => {
            let (mut query, parameters) =
                parse::query_with_parameters(saved_query(binder, &name)?)?;
            if args.len() - 1 != parameters {
                return Err(Error::invalid(format!(
                    "saved query \"{name}\" takes {parameters} values"
                )));
            }
            substitute(&mut query, &[], &args[1..]);
            Command::Query(binder.query(query, None)?)
        }
    }))
}
