//! Statistics that show whether a declared column is ever present in a topic's records.

/// How a column, or a field of a struct, has fared since the last report.
pub struct ColumnStats {
    pub name: String,
    /// The name, after those of the structs that hold the field.
    pub path: String,
    /// How many objects were searched for the field.
    pub rows: u64,
    /// Whether any object has had the field.
    pub found: bool,
    /// The fields of the first object that lacked this one.
    pub other_fields: Vec<String>,
}
