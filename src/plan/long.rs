//! The matrices of long spans.
//!
//! The spans of a request mostly differ in their last few rows. Such spans are the *members* of one
//! *problem*, whose matrix has a *core* for the rows S that they share, and a *border* for the rows
//! B that are each member's own:
//!
//! ```text
//! narrow:  | S Sᵀ       |      wide, when S has more rows than columns:  | Sᵀ S    |
//!          | B Sᵀ  B Bᵀ |                                                |  B    0 |
//! ```
//!
//! The core is factorised once. What remains for a member is its small block of the *corner*.

use bytemuck::{Pod, Zeroable};

use super::trie::common_prefix;
use super::{Arena, GramSpan, List, Stretch, Wanted};

/// A GPU cuts a matrix into square tiles of this side. A member's own rows lie in one of them.
pub(crate) const TILE: usize = 32;
/// A thread block has a warp for each tile of the border, and one for the core.
const BORDER_TILES: usize = 7;
/// In [`Long::rows`], a row of zeros.
pub(crate) const PADDING: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Problem {
    /// Of [`Long::rows`]. Padding follows it, up to the border.
    pub shared: Stretch,
    /// Of [`Long::rows`]: whole tiles.
    pub border: Stretch,
    /// Of [`Long::members`].
    pub members: Stretch,
    /// The core's order: the number of shared rows, or the width if that is less.
    pub core: u32,
    /// 1 if `hidden_score` is wanted and some member has one, else 0.
    pub factorised: u32,
    /// The sum of [`Problem::tiles`] over the problems before this one.
    pub first_tile: u64,
}

impl Problem {
    pub fn is_wide(&self) -> bool {
        self.core < self.shared.len
    }

    pub fn core_tiles(&self) -> usize {
        (self.core as usize).div_ceil(TILE).max(1)
    }

    pub fn border_tiles(&self) -> usize {
        self.border.len as usize / TILE
    }

    /// The tiles along an edge of the matrix.
    pub fn side(&self) -> usize {
        self.core_tiles() + self.border_tiles()
    }

    /// On a GPU: the lower triangle, then two columns of tiles and one more tile to work in.
    pub fn tiles(&self) -> usize {
        let side = self.side();
        side * (side + 1) / 2 + 2 * side + 1
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Member {
    /// An index into [`Plan::spans`](super::Plan::spans).
    pub span: u32,
    /// Of [`Long::rows`], inside the border. Never empty.
    pub own: Stretch,
    /// 1 if it is longer than the width and there is no ridge, so that it has no `hidden_score`.
    pub singular: u32,
}

pub(crate) struct Long {
    pub problems: List<Problem>,
    pub members: List<Member>,
    pub rows: List<u32>,
}

impl Long {
    pub(super) fn new(
        spans: &[GramSpan],
        width: usize,
        wanted: &Wanted,
        arena: &mut Arena,
    ) -> Self {
        // Only a request's own spans meet, so that its values do not depend on its batch.
        let mut spans: Vec<&GramSpan> = spans.iter().collect();
        spans.sort_by_key(|span| (span.request, span.rows));

        let (mut problems, mut members, mut rows) = (Vec::new(), Vec::new(), Vec::new());
        let (mut rest, mut first_tile) = (spans.as_slice(), 0);
        while !rest.is_empty() {
            let (count, shared) = next_group(rest);
            let (start, first_member) = (rows.len(), members.len());
            let border = start + shared.max(1).next_multiple_of(TILE);
            rows.extend(&rest[0].rows[..shared]);
            rows.resize(border, PADDING);
            for span in &rest[..count] {
                let own = &span.rows[shared..];
                let at = place(rows.len(), own.len());
                rows.resize(at, PADDING);
                rows.extend(own);
                members.push(Member {
                    span: span.index as u32,
                    own: (at..rows.len()).into(),
                    singular: (span.rows.len() > width && wanted.ridge == 0.0).into(),
                });
            }
            rows.resize(rows.len().next_multiple_of(TILE), PADDING);
            let any_regular = members[first_member..].iter().any(|member| member.singular == 0);
            let problem = Problem {
                shared: (start..start + shared).into(),
                border: (border..rows.len()).into(),
                members: (first_member..members.len()).into(),
                core: shared.min(width) as u32,
                factorised: (wanted.hidden && any_regular).into(),
                first_tile,
            };
            first_tile += problem.tiles() as u64;
            problems.push(problem);
            rest = &rest[count..];
        }
        Self {
            problems: arena.push(&problems),
            members: arena.push(&members),
            rows: arena.push(&rows),
        }
    }
}

/// The first place from `end` on where `len` rows lie in one tile.
fn place(end: usize, len: usize) -> usize {
    if end % TILE + len <= TILE { end } else { end.next_multiple_of(TILE) }
}

/// How many of the first spans make one problem, and how many rows they share.
fn next_group(spans: &[&GramSpan]) -> (usize, usize) {
    let first = spans[0];
    let (mut count, mut shared) = (1, first.rows.len() - 1);
    for next in spans[1..].iter().take_while(|next| next.request == first.request) {
        // No span sorts after a longer one that it begins, so `next` keeps a row of its own too.
        let fewer = shared.min(common_prefix(first.rows, next.rows));
        let mut owns = spans[..=count].iter().map(|span| span.rows.len() - fewer);
        let border = owns.try_fold(0, |end, own| (own <= TILE).then(|| place(end, own) + own));
        if fewer == 0 || border.is_none_or(|border| border > BORDER_TILES * TILE) {
            break;
        }
        (count, shared) = (count + 1, fewer);
    }
    (count, shared)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each problem's core, shared rows and members. A request is so many variants of a sequence,
    /// which differ in their last `own` rows. All requests have the same prefix.
    fn problems(width: usize, len: u32, own: u32, requests: &[u32]) -> Vec<[u32; 3]> {
        let requests = requests.iter().enumerate();
        let owners = requests.flat_map(|(request, &count)| (0..count).map(move |_| request));
        let paths = owners.zip(1..).map(|(request, variant)| {
            (request, (0..len - own).chain(variant * len..variant * len + own).collect::<Vec<_>>())
        });
        let paths: Vec<_> = paths.collect();
        let spans = paths.iter().enumerate().map(|(index, (request, rows))| GramSpan {
            index,
            request: *request,
            stretch: (0..rows.len()).into(),
            rows,
        });
        let wanted = Wanted { blocks: vec![0], hidden: true, entropy: true, ..Wanted::default() };
        let arena = &mut Arena::default();
        let long = Long::new(&spans.collect::<Vec<_>>(), width, &wanted, arena);
        arena[long.problems].iter().map(|it| [it.core, it.shared.len, it.members.len]).collect()
    }

    #[test]
    fn variants_share_a_problem_while_their_own_rows_fit_a_tile() {
        assert_eq!(problems(4096, 2000, 32, &[7]), [[1968, 1968, 7]]);
        assert_eq!(problems(4096, 2000, 32, &[9]), [[1968, 1968, 7], [1968, 1968, 2]]);
        assert_eq!(problems(4096, 2000, 33, &[2]), [[1999, 1999, 1]; 2]);
    }

    #[test]
    fn requests_never_share_a_problem() {
        assert_eq!(problems(4096, 2000, 4, &[2, 3]), [[1996, 1996, 2], [1996, 1996, 3]]);
    }

    #[test]
    fn no_core_is_larger_than_the_width() {
        assert_eq!(problems(576, 32_768, 4, &[7]), [[576, 32_764, 7]]);
    }
}
