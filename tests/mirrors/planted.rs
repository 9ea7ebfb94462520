//! Each way in which the two sides can drift apart is found, in a small project of its own.

use std::fs;

use crate::check::Project;

const RUST: &str = "
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct View {
    /// A comment.
    pub values: Ptr<f32>,
    rows: u32,
    columns: u32,
    bounds: [f32; 3],
    form: u32,
}

enum Form {
    Plain,
    Split,
}
";

const CUDA: &str = "
enum class Form : uint32_t { PLAIN, SPLIT };
struct View {
    const float* values;
    uint32_t rows, columns;
    float bounds[3];
    Form form;
};
";

fn differences(rust: &str, cuda: &str) -> Vec<String> {
    let root = tempfile::tempdir().unwrap();
    let files = [("src", "a.rs", rust), ("kernels", "a.cu", cuda)];
    for (directory, file, source) in files {
        fs::create_dir(root.path().join(directory)).unwrap();
        fs::write(root.path().join(directory).join(file), source).unwrap();
    }
    let (structs, enums) =
        (&[["a.rs", "View", "a.cu", "View"]], &[["a.rs", "Form", "a.cu", "Form"]]);
    Project { root: root.path(), structs, enums, unmirrored: &[] }.differences()
}

fn with_kernels_changed(from: &str, to: &str) -> Vec<String> {
    differences(RUST, &CUDA.replace(from, to))
}

#[test]
fn control_has_no_difference() {
    assert_eq!(differences(RUST, CUDA), [""; 0]);
}

#[test]
fn swapped_fields() {
    let expected = [
        "Rust says that View::rows has 4 bytes at offset 8",
        "Rust says that View::columns has 4 bytes at offset 12",
    ];
    assert_eq!(with_kernels_changed("rows, columns", "columns, rows"), expected);
}

#[test]
fn narrower_field_that_padding_hides() {
    let found = with_kernels_changed("rows, columns", "rows; uint16_t columns");
    assert_eq!(found[0], "Rust says that View::columns has 4 bytes at offset 12");
}

#[test]
fn other_type_of_the_same_size() {
    let found = with_kernels_changed("float bounds", "int bounds");
    assert_eq!(found, ["Rust says that View::bounds is [f32; 3]"]);
    let found = with_kernels_changed("const float* values", "size_t values");
    assert_eq!(found, ["Rust says that View::values is Ptr<f32>"]);
}

#[test]
fn renamed_field() {
    assert!(with_kernels_changed("columns", "width")[0].contains("no member named 'columns'"));
}

#[test]
fn added_field() {
    let found = with_kernels_changed("Form form;", "Form form; int more;");
    assert_eq!(found, ["Rust says that View has 32 bytes"]);
}

#[test]
fn reordered_enum() {
    let expected = ["Rust says that Form::PLAIN is 0", "Rust says that Form::SPLIT is 1"];
    assert_eq!(with_kernels_changed("PLAIN, SPLIT", "SPLIT, PLAIN"), expected);
}

#[test]
fn forgotten_struct_and_enum() {
    let rust = format!("{RUST}#[derive(bytemuck::Pod)]\n#[repr(C)]\nstruct Tile(u32);");
    let found = differences(&rust, &format!("{CUDA}enum class Kind {{ FIRST }};"));
    assert_eq!(found, ["Tile in src/a.rs is in no list", "Kind in kernels/a.cu is in no list"]);
}
