//! The tables of `pg_catalog`, with the columns of PostgreSQL 15 that clients read.

use datafusion::sql::sqlparser::keywords::ALL_KEYWORDS;
use penstock_storage::TEMPORARY_SCHEMA;

use super::columns::Column;
use super::names::{self, ARRAY_IN};
use super::objects::{Body, CATALOG_OID, Named, Objects, stored_bytes};
use super::table::{Cell, Rows, Table, array};
use super::types::{self, KNOWN};
use crate::plan::{self, Value};
use crate::settings::{Setting, Settings};
use crate::table::KeyKind;

macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$(Cell::value($cell)),*] };
}

const BLOOM: u32 = 3580;
pub const COLLATIONS: [(u32, &str); 3] = [(100, "default"), (950, "C"), (951, "POSIX")];
const WRAPPERS: [(u32, &str); 3] = [(9001, "csv_fdw"), (9002, "json_fdw"), (9003, "parquet_fdw")];
/// The unit of `relpages`.
const PAGE_BYTES: u64 = 8192;

const fn table(
    oid: u32,
    name: &'static str,
    rows: fn(&Objects) -> Rows,
    columns: &'static str,
) -> Table {
    Table { oid, name, columns, rows }
}

/// For the kinds of object that we do not have.
fn none(_: &Objects) -> Rows {
    Ok(Vec::new())
}

#[rustfmt::skip]
pub static TABLES: [Table; 41] = [
    table(1259, "pg_class", classes,
        "oid:oid relname:name relnamespace:oid reltype:oid=0 reloftype:oid=0 relowner:oid relam:oid relfilenode:oid=0
         reltablespace:oid=0 relpages:int4 reltuples:float4 relallvisible:int4=0 reltoastrelid:oid=0 relhasindex:bool
         relisshared:bool=f relpersistence:char relkind:char relchecks:int2=0 relhasrules:bool=f relhastriggers:bool=f
         relhassubclass:bool=f relrowsecurity:bool=f relforcerowsecurity:bool=f relispopulated:bool=t relreplident:char=d
         relispartition:bool=f relacl:_text reloptions:_text? relpartbound:text?"),
    table(1249, "pg_attribute", attributes,
        "attrelid:oid attname:name atttypid:oid attstattarget:int4=-1 attlen:int2 attnum:int2 attndims:int4 atttypmod:int4
         attstorage:char=p attcompression:char= attnotnull:bool atthasdef:bool attidentity:char attgenerated:char=
         attisdropped:bool=f attislocal:bool=t attinhcount:int4=0 attcollation:oid attacl:_text? attoptions:_text? attfdwoptions:_text?
         attowntype:text"),
    table(2604, "pg_attrdef", defaults, "adrelid:oid adnum:int2 adbin:text"),
    table(2610, "pg_index", indexes,
        "indexrelid:oid indrelid:oid indnatts:int2 indnkeyatts:int2 indisunique:bool indnullsnotdistinct:bool=f indisprimary:bool
         indisexclusion:bool=f indimmediate:bool=t indisclustered:bool=f indisvalid:bool=t indisready:bool=t indislive:bool=t
         indisreplident:bool=f indkey:int2vector indcollation:oidvector indclass:oidvector indoption:int2vector indexprs:text? indpred:text?"),
    table(2606, "pg_constraint", constraints,
        "oid:oid conname:name connamespace:oid contype:char condeferrable:bool=f condeferred:bool=f convalidated:bool conrelid:oid
         contypid:oid=0 conindid:oid conparentid:oid=0 confrelid:oid=0 confupdtype:char= confdeltype:char= confmatchtype:char=
         conislocal:bool=t coninhcount:int4=0 connoinherit:bool=t conkey:_int2 confkey:_int2? conbin:text?"),
    table(2224, "pg_sequence", sequences,
        "seqrelid:oid seqtypid:oid seqstart:int8 seqincrement:int8 seqmax:int8 seqmin:int8 seqcache:int8=1 seqcycle:bool=f"),
    table(1247, "pg_type", all_types,
        "oid:oid typname:name typnamespace:oid typowner:oid=10 typlen:int2 typtype:char=b typcategory:char typisdefined:bool=t
         typdelim:char=, typrelid:oid=0 typelem:oid typarray:oid typinput:oid typnotnull:bool=f typbasetype:oid=0 typtypmod:int4=-1
         typndims:int4=0 typcollation:oid typdefault:text? typacl:_text?"),
    table(2615, "pg_namespace", |all| owned(all, &all.schemas),
        "oid:oid nspname:name nspowner:oid nspacl:_text"),
    table(1262, "pg_database", |all| owned(all, &all.databases),
        "oid:oid datname:name datdba:oid encoding:int4=6 datlocprovider:char=c datistemplate:bool=f datallowconn:bool=t
         datconnlimit:int4=-1 dattablespace:oid=1663 datcollate:text=C datctype:text=C daticulocale:text? datacl:_text"),
    table(1255, "pg_proc", functions,
        "oid:oid proname:name pronamespace:oid proowner:oid prolang:oid=14 provariadic:oid=0 prokind:char=f prosecdef:bool=f
         proleakproof:bool=f proisstrict:bool=f proretset:bool=f provolatile:char=v proparallel:char=s pronargs:int2
         pronargdefaults:int2=0 prorettype:oid proargtypes:oidvector proallargtypes:_oid? proargmodes:_char? proargnames:_text
         prosrc:text probin:text? proconfig:_text? proacl:_text"),
    table(12000, "pg_roles", roles,
        "rolname:name rolsuper:bool rolinherit:bool=t rolcreaterole:bool rolcreatedb:bool rolcanlogin:bool rolreplication:bool=f
         rolconnlimit:int4=-1 rolpassword:text=******** rolvaliduntil:timestamptz? rolbypassrls:bool=f rolconfig:_text? oid:oid"),
    table(12014, "pg_user", users,
        "usename:name usesysid:oid usecreatedb:bool usesuper:bool userepl:bool=f usebypassrls:bool=f passwd:text=********
         valuntil:timestamptz? useconfig:_text?"),
    table(1261, "pg_auth_members", members, "roleid:oid member:oid grantor:oid=10 admin_option:bool=f"),
    table(3118, "pg_foreign_table", foreign_tables, "ftrelid:oid ftserver:oid ftoptions:_text"),
    table(1417, "pg_foreign_server", |_| Ok(WRAPPERS.map(|(oid, name)| row![oid, name]).into()),
        "oid:oid srvname:name srvowner:oid=10 srvoptions:_text?"),
    table(2601, "pg_am", |_| Ok(vec![row![BLOOM, "bloom"]]), "oid:oid amname:name amtype:char=i"),
    table(3456, "pg_collation", |_| Ok(COLLATIONS.map(|(oid, name)| row![oid, name, CATALOG_OID]).into()),
        "oid:oid collname:name collnamespace:oid collowner:oid=10 collprovider:char=c collisdeterministic:bool=t
         collencoding:int4=-1 collcollate:text=C collctype:text=C colliculocale:text?"),
    table(2612, "pg_language", |_| Ok(vec![row![14, "sql"]]), "oid:oid lanname:name lanowner:oid=10 lanispl:bool=f lanpltrusted:bool=t"),
    table(1213, "pg_tablespace", |_| Ok(vec![row![1663, "pg_default"]]), "oid:oid spcname:name spcowner:oid=10 spcacl:_text? spcoptions:_text?"),
    table(12104, "pg_settings", settings, "name:text setting:text unit:text? short_desc:text source:text boot_val:text"),
    table(12033, "pg_tables", tables,
        "schemaname:name tablename:name tableowner:name tablespace:name? hasindexes:bool hasrules:bool=f hastriggers:bool=f rowsecurity:bool=f"),
    table(12028, "pg_views", views, "schemaname:name viewname:name viewowner:name definition:text"),
    table(12043, "pg_indexes", index_texts, "schemaname:name tablename:name indexname:name tablespace:name? indexdef:text"),
    table(9004, "pg_keywords", keywords, "word:text catcode:char"),
    table(12038, "pg_matviews", none, "schemaname:name matviewname:name matviewowner:name definition:text"),
    table(2609, "pg_description", none, "objoid:oid classoid:oid objsubid:int4 description:text"),
    table(2396, "pg_shdescription", none, "objoid:oid classoid:oid description:text"),
    table(2608, "pg_depend", none, "classid:oid objid:oid objsubid:int4 refclassid:oid refobjid:oid refobjsubid:int4 deptype:char"),
    table(3501, "pg_enum", none, "oid:oid enumtypid:oid enumsortorder:float4 enumlabel:name"),
    table(3541, "pg_range", none, "rngtypid:oid rngsubtype:oid rngmultitypid:oid"),
    table(3079, "pg_extension", none, "oid:oid extname:name extowner:oid extnamespace:oid extversion:text"),
    table(2611, "pg_inherits", none, "inhrelid:oid inhparent:oid inhseqno:int4 inhdetachpending:bool"),
    table(3350, "pg_partitioned_table", none, "partrelid:oid partstrat:char partnatts:int2 partattrs:int2vector"),
    table(2616, "pg_opclass", none, "oid:oid opcmethod:oid opcname:name opcnamespace:oid opcintype:oid opcdefault:bool"),
    table(2618, "pg_rewrite", none, "oid:oid rulename:name ev_class:oid ev_type:char ev_enabled:char is_instead:bool"),
    table(2620, "pg_trigger", none, "oid:oid tgrelid:oid tgparentid:oid tgname:name tgfoid:oid tgenabled:char tgisinternal:bool tgconstraint:oid"),
    table(3256, "pg_policy", none, "oid:oid polname:name polrelid:oid polcmd:char polpermissive:bool polroles:_oid polqual:text polwithcheck:text"),
    table(3381, "pg_statistic_ext", none, "oid:oid stxrelid:oid stxname:name stxnamespace:oid stxowner:oid stxstattarget:int4 stxkeys:int2vector stxkind:_char"),
    table(6104, "pg_publication", none, "oid:oid pubname:name pubowner:oid puballtables:bool"),
    table(6237, "pg_publication_namespace", none, "oid:oid pnpubid:oid pnnspid:oid"),
    table(6106, "pg_publication_rel", none, "oid:oid prpubid:oid prrelid:oid prqual:text prattrs:int2vector"),
];

fn owned(all: &Objects, listed: &[Named]) -> Rows {
    Ok(listed.iter().map(|it| row![it.oid, &it.name, it.owner, all.access_list(it)]).collect())
}

fn classes(all: &Objects) -> Rows {
    let rows = all.relations.iter().map(|it| {
        let Named { oid, name, schema, schema_oid, owner, .. } = &it.named;
        let kind = match it.body {
            Body::Stored(..) | Body::Catalog(_) => 'r',
            Body::View(..) => 'v',
            Body::Foreign(..) => 'f',
            Body::Index(_) => 'i',
        };
        let (pages, rows, has_keys) = match &it.body {
            Body::Stored(table, options) => {
                let pages = stored_bytes(table).div_ceil(PAGE_BYTES).min(i32::MAX as u64);
                (pages, (table.rows() - table.deleted_rows()) as f32, !options.keys.is_empty())
            }
            _ => (0, -1.0, false),
        };
        let method = if kind == 'i' { BLOOM } else { 0 };
        let persistence = if schema == TEMPORARY_SCHEMA { 't' } else { 'p' };
        row![
            *oid,
            name,
            *schema_oid,
            *owner,
            method,
            pages,
            rows,
            has_keys,
            persistence,
            kind,
            all.access_list(&it.named)
        ]
    });
    Ok(rows.collect())
}

fn collation(type_oid: u32) -> u32 {
    let is_text = types::numbered(type_oid).is_some_and(|known| known.category == 'S');
    if is_text { COLLATIONS[0].0 } else { 0 }
}

fn attributes(all: &Objects) -> Rows {
    let mut rows = Vec::new();
    for relation in
        all.relations.iter().filter(|it| all.focus.is_none_or(|oid| oid == it.named.oid.into()))
    {
        for (number, Column { name, pg_type, own_type, is_nullable, options }) in
            (1..).zip(all.columns(relation)?)
        {
            let is_array = types::numbered(pg_type.oid).is_some_and(|it| it.oid != pg_type.oid);
            let identity = options
                .identity
                .map_or("", |_| if options.is_always_generated { "a" } else { "d" });
            rows.push(row![
                relation.named.oid,
                name,
                pg_type.oid,
                pg_type.size,
                number,
                i32::from(is_array),
                pg_type.modifier,
                !is_nullable,
                options.default.is_some(),
                identity,
                collation(pg_type.oid),
                own_type,
            ]);
        }
    }
    Ok(rows)
}

fn defaults(all: &Objects) -> Rows {
    let mut rows = Vec::new();
    for relation in all.relations.iter().filter(|it| matches!(it.body, Body::Stored(..))) {
        for (number, column) in (1..).zip(all.columns(relation)?) {
            rows.extend(
                column.options.default.as_ref().map(|sql| row![relation.named.oid, number, sql]),
            );
        }
    }
    Ok(rows)
}

fn numbers(places: &[usize]) -> String {
    array(places.iter().map(|place| place + 1))
}

fn indexes(all: &Objects) -> Rows {
    let rows = all.indexes().map(|(it, index)| {
        let (count, zeros) = (index.places.len(), array(index.places.iter().map(|_| 0)));
        let (table, kind) = (all.relations[index.table].named.oid, index.key.kind);
        row![
            it.oid,
            table,
            count,
            count,
            kind != KeyKind::Index,
            kind == KeyKind::Primary,
            numbers(&index.places),
            &zeros,
            &zeros,
            &zeros
        ]
    });
    Ok(rows.collect())
}

fn index_texts(all: &Objects) -> Rows {
    let rows = all.indexes().map(|(it, index)| {
        row![
            &it.schema,
            &all.relations[index.table].named.name,
            &it.name,
            all.index_definition(it, index)
        ]
    });
    Ok(rows.collect())
}

fn constraints(all: &Objects) -> Rows {
    let rows = all.indexes().filter_map(|(it, index)| {
        let kind = if index.key.kind == KeyKind::Primary { 'p' } else { 'u' };
        let table = all.relations[index.table].named.oid;
        Some(row![
            index.constraint_oid?,
            &it.name,
            it.schema_oid,
            kind,
            index.key.is_enforced,
            table,
            it.oid,
            numbers(&index.places)
        ])
    });
    Ok(rows.collect())
}

fn sequences(all: &Objects) -> Rows {
    let rows = all.sequences.iter().map(|it| {
        let oid = all.columns(&all.relations[it.table])?[it.place].pg_type.oid;
        let limit = types::data_type(oid)
            .filter(|own| own.is_integer())
            .and_then(|own| plan::types::limit(&own));
        let (min, max) =
            limit.map_or((i64::MIN, i64::MAX), |limit| (limit.min as i64, limit.max as i64));
        let (min, max) = if it.step < 0 { (min, it.start.max(-1)) } else { (it.start.min(1), max) };
        Ok(row![it.named.oid, oid, it.start, it.step, max, min])
    });
    rows.collect()
}

fn all_types(_: &Objects) -> Rows {
    let rows = KNOWN.iter().flat_map(|it| {
        let collation = collation(it.oid);
        [
            row![it.oid, it.name, CATALOG_OID, it.size, it.category, 0, it.array_oid, 0, collation],
            row![
                it.array_oid,
                format!("_{}", it.name),
                CATALOG_OID,
                -1,
                'A',
                it.oid,
                0,
                ARRAY_IN,
                collation
            ],
        ]
    });
    Ok(rows.collect())
}

fn functions(all: &Objects) -> Rows {
    let rows = all.functions.iter().map(|it| {
        let (names, types): (Vec<String>, Vec<u32>) = it.arguments().unzip();
        let names = names.iter().any(|name| !name.is_empty()).then(|| array(&names));
        let Named { oid, name, schema_oid, owner, .. } = &it.named;
        row![
            *oid,
            name,
            *schema_oid,
            *owner,
            types.len(),
            it.result(),
            array(&types),
            names,
            it.source(),
            all.access_list(&it.named)
        ]
    });
    Ok(rows.collect())
}

/// Only a superuser creates roles and databases.
fn roles(all: &Objects) -> Rows {
    let rows = all.roles.iter().map(|(it, role)| {
        row![
            &it.name,
            role.is_superuser,
            role.is_superuser,
            role.is_superuser,
            role.can_log_in,
            it.oid
        ]
    });
    Ok(rows.collect())
}

fn users(all: &Objects) -> Rows {
    let users = all.roles.iter().filter(|(_, role)| role.can_log_in);
    Ok(users
        .map(|(it, role)| row![&it.name, it.oid, role.is_superuser, role.is_superuser])
        .collect())
}

fn members(all: &Objects) -> Rows {
    let oids: hashbrown::HashMap<_, _> =
        all.roles.iter().map(|(it, _)| (&it.name, it.oid)).collect();
    let rows = all.roles.iter().flat_map(|(member, role)| {
        role.member_of.iter().filter_map(|group| Some(row![*oids.get(group)?, member.oid]))
    });
    Ok(rows.collect())
}

fn foreign_tables(all: &Objects) -> Rows {
    let rows = all.relations.iter().filter_map(|it| {
        let Body::Foreign(_, table) = &it.body else { return None };
        let mut options = table.shown_options();
        let wrapper = format!("{}_fdw", options.next()?.1.to_lowercase());
        let server = WRAPPERS.iter().find(|(_, name)| *name == wrapper).map(|(oid, _)| *oid);
        Some(row![
            it.named.oid,
            server,
            array(options.map(|(name, value)| format!("{name}={value}")))
        ])
    });
    Ok(rows.collect())
}

fn settings(all: &Objects) -> Rows {
    let defaults = Settings::default();
    let rows = Setting::all().map(|it| {
        let (value, default) = ((it.get)(all.binder.settings), (it.get)(&defaults));
        row![
            it.name,
            &value,
            it.expected,
            if value == default { "default" } else { "session" },
            &default
        ]
    });
    Ok(rows.collect())
}

fn tables(all: &Objects) -> Rows {
    let rows = all.relations.iter().filter_map(|it| {
        let has_keys = match &it.body {
            Body::Stored(_, options) => !options.keys.is_empty(),
            Body::Catalog(_) => false,
            _ => return None,
        };
        Some(row![&it.named.schema, &it.named.name, all.owner(&it.named), has_keys])
    });
    Ok(rows.collect())
}

fn views(all: &Objects) -> Rows {
    all.views()
        .map(|view| view.map(|(it, query)| row![&it.schema, &it.name, all.owner(it), query]))
        .collect()
}

fn keywords(_: &Objects) -> Rows {
    let row = |word: String| -> Vec<Value> {
        row![&word, if names::is_reserved(&word) { 'R' } else { 'U' }]
    };
    Ok(ALL_KEYWORDS.iter().map(|word| row(word.to_lowercase())).collect())
}
