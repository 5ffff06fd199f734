// SYNTAX TEST "source.rust"

fn main() {
    tensor_kernel::tensor_kernel! {
//                 ^^^^^^^^^^^^^^ entity.name.function.macro.rust
        fn first(x: f32[N]) -> f32 { if true { sum[i](x[i]) } else { 0 } } // }
//                                             ^^^ support.function.reducer.tensor-kernel
        fn second(x: bf16) {}
//                   ^^^^ support.type.primitive.tensor-kernel
    }
    let after = "tensor_kernel! {"; after;
//  ^^^ - meta.embedded.block.tensor-kernel
//                                  ^^^^^^ - meta.embedded.block.tensor-kernel
    tensor_kernel!(fn third(x: bf16) {}); rest();
//                             ^^^^ support.type.primitive.tensor-kernel
//                                        ^^^^ - meta.embedded.block.tensor-kernel
}
