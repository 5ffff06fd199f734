//! Which rows of a tensor the members of a group read, for each of their own.

use tensor_kernel_kir::{Index, IndexOp, Op, Region, Value};

use super::Member;

/// How many rows may lie between two reads of a tensor that is computed by tiles.
const FARTHEST_APART: u64 = 256;

/// The least and greatest row that a reader takes, as rising functions of the reader's own row.
pub struct Need {
    pub reader: usize,
    pub least: Index,
    pub greatest: Index,
}

/// What `members` need of `tensors` along `axis`, if every read stays near the reader's own row.
pub fn needs_of(members: &[Member], tensors: &[Value], axis: usize) -> Option<Vec<Need>> {
    let mut needs = Vec::new();
    for (reader, member) in members.iter().enumerate() {
        let mut uses = 0;
        member.inst.op.for_each_use(&mut |value| uses += usize::from(tensors.contains(&value)));
        let mut rows = Vec::new();
        rows_read(&member.nest.region, (tensors, axis), &mut Vec::new(), &mut rows);
        if rows.len() != uses {
            return None;
        }
        for (row, loops) in rows {
            let (least, greatest) =
                bounds(row, member, &loops).filter(|_| row.mentions(member.counter()))?;
            needs.push(Need { reader, least, greatest });
        }
    }
    // A tile takes all the rows between those that it reads, so they must lie near each other.
    let start = |need: &Need| {
        let counter = members[need.reader].counter();
        without_clamps(&need.least, counter).with(counter, &members[0].counter().into())
    };
    let starts: Vec<Index> = needs.iter().map(start).collect();
    let is_near = |start: &Index| {
        (start - &starts[0])
            .as_constant()
            .is_some_and(|apart| apart.unsigned_abs() <= FARTHEST_APART)
    };
    starts.iter().all(is_near).then_some(needs)
}

fn without_clamps(index: &Index, counter: Value) -> Index {
    index.map_atoms(&mut |atom| match atom.as_operation() {
        Some((IndexOp::Min | IndexOp::Max, a, b)) if a.mentions(counter) != b.mentions(counter) => {
            without_clamps(if a.mentions(counter) { a } else { b }, counter)
        }
        _ => Index::term(std::slice::from_ref(atom), 1),
    })
}

/// The loops around a read: each counter, and its extent.
type Loops<'k> = Vec<(Value, &'k Index)>;

fn rows_read<'k>(
    region: &'k Region,
    source @ (tensors, axis): (&[Value], usize),
    loops: &mut Loops<'k>,
    rows: &mut Vec<(&'k Index, Loops<'k>)>,
) {
    for inst in &region.body {
        if let Op::Read { tensor, indices } = &inst.op
            && tensors.contains(tensor)
        {
            rows.push((&indices[axis], loops.clone()));
        }
        let outer = loops.len();
        loops.extend(
            inst.op
                .nest()
                .into_iter()
                .flat_map(|nest| nest.region.params.iter().copied().zip(&nest.extents)),
        );
        inst.op.regions().into_iter().for_each(|inner| rows_read(inner, source, loops, rows));
        loops.truncate(outer);
    }
}

/// The least and greatest values of `index` over `loops`, if they rise with the reader's row and
/// depend on nothing else that the group computes.
fn bounds(index: &Index, reader: &Member, loops: &Loops) -> Option<(Index, Index)> {
    let is_inside =
        |index: &Index| index.any_value(&mut |value| value >= reader.nest.region.params[0]);
    let (mut least, mut greatest) =
        (Index::from(index.constant_term()), Index::from(index.constant_term()));
    for (atoms, coefficient) in index.terms() {
        let term = Index::term(atoms, 1);
        let (low, high) = match (atoms, term.as_value()) {
            _ if !is_inside(&term) => (term.clone(), term),
            // Such a step could wrap, and the index would no longer rise.
            _ if coefficient.unsigned_abs() > 1024 => return None,
            (_, Some(value)) if value == reader.counter() && coefficient > 0 => {
                (term.clone(), term)
            }
            (_, Some(value)) => {
                let (_, extent) = loops
                    .iter()
                    .find(|(counter, extent)| *counter == value && !is_inside(extent))?;
                if coefficient > 0 {
                    (Index::ZERO, *extent - 1)
                } else {
                    (*extent - 1, Index::ZERO)
                }
            }
            ([atom], _) if coefficient > 0 => {
                let (op, a, b) = atom
                    .as_operation()
                    .filter(|(op, ..)| matches!(op, IndexOp::Min | IndexOp::Max))?;
                let (a, b) = (bounds(a, reader, loops)?, bounds(b, reader, loops)?);
                (Index::operation(op, a.0, b.0), Index::operation(op, a.1, b.1))
            }
            _ => return None,
        };
        (least, greatest) = (least + low * coefficient, greatest + high * coefficient);
    }
    Some((least, greatest))
}
