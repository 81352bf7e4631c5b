//! Prints what the library assumes of CUPTI, as C expressions that a test checks against NVIDIA's headers.

fn main() {
    println!("{}", ringtap_inject::cuda::expectations().join("\n"));
}
