//! The plan for a GPU, in plain words.

use super::Report;
use crate::schedule::gpu::grid::Grid;
use crate::schedule::gpu::runs::Run;

impl Report {
    pub(crate) fn gpu_stage(&mut self, how: &str) {
        self.stages += 1;
        let (line, subject) = (self.line, self.subject.clone());
        self.say(2, format_args!("line {line}: {subject}: {how}"));
    }

    pub(crate) fn gpu_loop(&mut self, how: &str) {
        let line = self.line;
        self.say(2, format_args!("line {line}: {how}"));
    }

    pub(crate) fn gpu_rows(&mut self, run: &Run) {
        let count = run.insts.len();
        self.say(
            2,
            format_args!("the next {count} steps are one launch if a row fits in registers"),
        );
    }

    pub(crate) fn gpu_attention(&mut self, run: &Run) {
        let count = run.insts.len();
        self.say(
            2,
            format_args!("the next {count} steps are one launch on Hopper, which stores no scores"),
        );
    }

    pub(crate) fn gpu_band(&mut self) {
        self.say(2, format_args!("that launch skips the keys that its mask hides"));
    }

    pub(crate) fn gpu_exponentials(&mut self) {
        self.say(2, format_args!("the next 2 steps read their scores once if those are many"));
    }

    pub(crate) fn gpu_grids(&mut self, grids: &[Grid]) {
        let plainest = &grids[grids.len() - 1];
        let points: usize = plainest.points.iter().map(|spread| spread.tile.copies).product();
        let mut choices = vec![match plainest.has_teams {
            true => "a team of threads for each point".to_owned(),
            false => format!("each thread takes {points} of the points"),
        }];
        choices.extend(grids[0].vector().map(|vector| {
            let (lanes, extent) =
                (vector.tile.lanes, self.list(std::slice::from_ref(&vector.extent), ""));
            format!("{lanes} elements to an access if {lanes} divides {extent}")
        }));
        choices.extend(plainest.cut().map(|_| "a long reduction is cut into parts".to_owned()));
        self.gpu_stage(&choices.join("; "));
    }
}
