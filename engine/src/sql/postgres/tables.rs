//! The tables of `pg_catalog`, with the columns of PostgreSQL 15 that clients read.

use super::objects::Objects;
use super::rows::*;
use super::table::{Rows, Table};
use crate::monitor::status;

const fn table(
    oid: u32,
    name: &'static str,
    rows: fn(&Objects) -> Rows,
    columns: &'static str,
) -> Table {
    Table { oid, name, columns, rows }
}

#[rustfmt::skip]
pub static TABLES: [Table; 42] = [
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
    table(1417, "pg_foreign_server", wrappers,
        "oid:oid srvname:name srvowner:oid=10 srvoptions:_text?"),
    table(2601, "pg_am", access_methods, "oid:oid amname:name amtype:char=i"),
    table(3456, "pg_collation", collations,
        "oid:oid collname:name collnamespace:oid collowner:oid=10 collprovider:char=c collisdeterministic:bool=t
         collencoding:int4=-1 collcollate:text=C collctype:text=C colliculocale:text?"),
    table(2612, "pg_language", languages, "oid:oid lanname:name lanowner:oid=10 lanispl:bool=f lanpltrusted:bool=t"),
    table(1213, "pg_tablespace", tablespaces, "oid:oid spcname:name spcowner:oid=10 spcacl:_text? spcoptions:_text?"),
    table(12104, "pg_settings", settings, "name:text setting:text unit:text? short_desc:text source:text boot_val:text"),
    table(12222, "pg_stat_activity", |all| Ok(status::backends(all.binder.processes())),
        "datname:name pid:int4 usename:name application_name:text client_addr:text backend_start:timestamptz xact_start:timestamptz?
         query_start:timestamptz wait_event_type:text? wait_event:text? state:text query:text"),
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
