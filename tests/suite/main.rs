//! Programs run on the interpreter and on each instruction set, against independent references.

mod accuracy;
mod cases;
mod generated;
mod gpu;
mod harness;
mod library;
mod parallel;
mod plans;
mod platforms;
mod ports;
mod programs;
mod resources;
mod schedules;
mod surroundings;
mod text;
