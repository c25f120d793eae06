//! The built-in functions whose results depend only on their arguments and on settings that are
//! part of the database's identity.

use crate::dialect::Dialect;
use crate::reason::Reason;

const EVERYWHERE: &str = "abs acos acosh asin asinh atan atan2 atanh avg ceil ceiling char_length \
    coalesce concat concat_ws cos cosh count cume_dist degrees dense_rank exp first_value floor \
    format grouping lag last_value lead length ln log log10 log2 lower ltrim max min mod nth_value \
    ntile nullif octet_length percent_rank pi pow power radians rank replace round row row_number \
    rtrim sign sin sinh sqrt string_agg substr substring sum tan tanh trim upper json_array \
    json_object json_arrayagg json_objectagg json_value json_query json_exists";

const MYSQL: &str = "adddate addtime any_value ascii bin bin_to_uuid bit_and bit_count bit_length \
    bit_or bit_xor char character_length conv convert_tz cot crc32 date date_add date_format \
    date_sub datediff day dayname dayofmonth dayofweek dayofyear elt field find_in_set from_base64 \
    from_days from_unixtime greatest group_concat hex hour if ifnull inet6_aton inet6_ntoa \
    inet_aton inet_ntoa insert instr isnull json_contains json_contains_path json_depth \
    json_extract json_insert json_keys json_length json_merge_patch json_merge_preserve \
    json_overlaps json_quote json_remove json_replace json_search json_set json_type json_unquote \
    json_valid last_day lcase least left locate lpad makedate maketime md5 microsecond mid minute \
    month monthname oct ord quarter quote regexp_instr regexp_like regexp_replace regexp_substr \
    repeat reverse right rollup rpad sec_to_time second sha sha1 sha2 soundex space st_asbinary \
    st_asgeojson st_astext st_contains st_distance st_distance_sphere st_geomfromtext st_within \
    st_x st_y point std stddev stddev_pop stddev_samp str_to_date strcmp subdate substring_index \
    subtime time time_format time_to_sec timediff timestamp timestampadd timestampdiff to_base64 \
    to_days to_seconds truncate ucase unhex unix_timestamp uuid_to_bin var_pop var_samp variance \
    week weekday weekofyear year yearweek";

/// The catalog lists those that are immutable. These are syntax, or depend on a setting.
const POSTGRES: &str = "age all any array array_to_json array_to_string convert_from convert_to cube \
    date date_part date_trunc enum_range extract generate_series greatest json_agg \
    json_build_array json_build_object json_object_agg json_populate_record \
    json_populate_recordset json_to_record json_to_recordset jsonb_agg jsonb_build_array \
    jsonb_build_object jsonb_object_agg jsonb_populate_record jsonb_populate_recordset \
    jsonb_to_record jsonb_to_recordset least make_timestamptz phraseto_tsquery plainto_tsquery \
    quote_literal quote_nullable rollup row_to_json some text timezone to_char to_date to_json \
    to_jsonb to_number to_timestamp to_tsquery to_tsvector ts_headline unaccent \
    websearch_to_tsquery";

const SQLITE: &str = "char date datetime glob group_concat hex if ifnull iif instr json \
    json_array_length json_each json_extract json_group_array json_group_object json_insert \
    json_patch json_quote json_remove json_replace json_set json_tree json_type json_valid jsonb \
    jsonb_extract julianday like likelihood likely printf quote strftime time timediff total trunc \
    typeof unhex unicode unixepoch unlikely zeroblob";

const VOLATILE: &str = "clock_timestamp curdate curtime gen_random_uuid now pg_sleep rand random \
    random_bytes randomblob setval sleep statement_timestamp sys_guid timeofday \
    transaction_timestamp uuid uuid_short uuidv4 uuidv7";

const OF_THE_CONNECTION: &str = "changes connection_id current_schema current_setting found_rows \
    last_insert_id last_insert_rowid lastval pg_backend_pid row_count set_config total_changes user";

fn lists(list: &str, name: &str) -> bool {
    list.split(' ').any(|listed| listed == name)
}

pub fn is_pure(name: &str, dialect: Dialect) -> bool {
    let own = match dialect {
        Dialect::MySql => MYSQL,
        Dialect::Postgres => POSTGRES,
        Dialect::Sqlite => SQLITE,
    };
    lists(EVERYWHERE, name) || lists(own, name)
}

/// Why a call is known not to be pure.
pub fn doubt(name: &str, arguments: usize, dialect: Dialect) -> Option<Reason> {
    // Without a time among its arguments, each of these takes the present.
    let takes_now = match name {
        "date" | "datetime" | "time" | "julianday" | "unixepoch" | "unix_timestamp" => {
            arguments == 0
        }
        "strftime" => arguments == 1,
        "age" => arguments == 1 && dialect == Dialect::Postgres,
        _ => false,
    };
    match takes_now || lists(VOLATILE, name) {
        true => Some(Reason::Volatile),
        false => lists(OF_THE_CONNECTION, name).then_some(Reason::ConnectionState),
    }
}
