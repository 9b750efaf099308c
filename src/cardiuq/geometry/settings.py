"""What a study file may say about a geometry, its parts and the fields on it."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cardiuq.core.settings import Settings

MAX_MM = 1e6
Coordinate = Annotated[float, Field(ge=-MAX_MM, le=MAX_MM)]
Length = Annotated[float, Field(gt=0, le=MAX_MM)]
Point = Annotated[list[Coordinate], Field(min_length=1, max_length=3)]
Pair = Annotated[list[float], Field(min_length=2, max_length=2)]
Unit = Literal["um", "mm", "cm", "m"]
MM_PER_UNIT = {"um": 1e-3, "mm": 1.0, "cm": 10.0, "m": 1e3}


class Atrial(Settings):
    """A point of a mesh that has the data `uac`. In an opening, it is the nearest point of the rim."""

    uac: Annotated[list[Annotated[float, Field(ge=0, le=1)]], Field(min_length=2, max_length=2)]
    """Universal atrial coordinates."""


Position = Point | Atrial


class Ellipsoid(Settings):
    """A shell about the origin, with its apex at the lowest z."""

    radii: Annotated[list[Length], Field(min_length=3, max_length=3)]
    """The outer semi-axes along x, y and z."""
    wall: Length
    """Its thickness."""
    base: Coordinate = 0.0
    """The height above which the shell is cut away."""

    @model_validator(mode="after")
    def _is_a_shell(self) -> Self:
        if self.wall >= min(self.radii):
            raise ValueError("The wall leaves no cavity. Make it thinner than the least of the radii.")
        if self.base <= self.wall - self.radii[2]:
            raise ValueError(f"base cuts the cavity away. Raise it above {self.wall - self.radii[2]:g}.")
        return self


class FibreAngle(Settings):
    """The fibres' direction."""

    angle: float | Pair
    """Degrees from x, or in an ellipsoid from the circumference. A pair turns through the wall."""


class GeometrySettings(Settings):
    """Exactly one of `box`, `ellipsoid`, `mask`, `mesh` and `atrium`."""

    box: Annotated[list[Length], Field(min_length=1, max_length=3)] | None = None
    """The lengths of a cable, sheet or slab, which has a corner at the origin."""
    ellipsoid: Ellipsoid | None = None
    mask: str | None = None
    """A .npy file of voxels, which is not zero where there is tissue."""
    mesh: str | None = None
    """A file of triangles."""
    atrium: Annotated[int, Field(ge=0, le=10**9)] | None = None
    """The number of a generated surface that resembles a left atrium."""
    dx: Length | None = None
    """The spacing of the nodes. A mesh is remeshed to it, and by default keeps its own."""
    unit: Unit | None = None
    """The unit of a mesh file; by default um for CARP and otherwise mm."""
    refine: Annotated[int, Field(ge=0, le=6)] = 0
    """How many times every edge is halved."""
    coarsen: Annotated[float, Field(ge=1, le=20)] = 1
    """A factor on a mesh's spacing, for a cheap level of the same tissue."""
    fibres: Point | FibreAngle | str | None = None
    """A direction, an angle, or the name of data."""
    data: dict[str, str] = Field(default_factory=dict, max_length=1000)
    """Further data by name: .npy files, or .npz files or tables with an array or a column of that name."""

    @model_validator(mode="after")
    def _is_one_shape(self) -> Self:
        if (
            sum(each is not None for each in (self.box, self.ellipsoid, self.mask, self.mesh, self.atrium))
            != 1
        ):
            raise ValueError("Give exactly one of box, ellipsoid, mask, mesh and atrium.")
        if self.mesh is None and self.dx is None:
            raise ValueError("This needs `dx`, the spacing of its nodes in mm. Add it.")
        if self.coarsen > 1 and not self.is_surface:
            raise ValueError("Only a mesh can be coarsened. For a grid, raise `dx`.")
        if self.mesh is None and self.unit:
            raise ValueError("Only a mesh has a `unit`. Give every length in mm.")
        return self

    @property
    def is_surface(self) -> bool:
        return self.mesh is not None or self.atrium is not None


class Sphere(Settings):
    """A ball."""

    centre: Position
    """In mm, or in atrial coordinates."""
    radius: Length
    """In mm."""


class Line(Settings):
    """Straight pieces through the points, or on a mesh the shortest paths along its edges."""

    points: Annotated[list[Position], Field(min_length=2, max_length=1000)]
    """In order."""
    width: Annotated[float, Field(ge=0, le=MAX_MM)] = 0.0
    """However narrow, a line has no gaps."""


class Selection(Settings):
    """The nodes that meet every condition given. A point with fewer coordinates spans the later axes."""

    box: Annotated[list[Point], Field(min_length=2, max_length=2)] | None = None
    """Two opposite corners."""
    sphere: Sphere | None = None
    line: Line | None = None
    nodes: Annotated[list[Annotated[int, Field(ge=0, le=2**40)]], Field(min_length=1)] | None = None
    """Points of the mesh file, counted from 0."""
    data: str | None = None
    """Where these data are among `values`, or from `low` to `high`, or failing those are not zero."""
    values: Annotated[list[float], Field(min_length=1)] | None = None
    """Labels of the data."""
    low: float | None = None
    """The least value of the data."""
    high: float | None = None
    """The greatest."""
    outside: bool = False
    """Take all the other nodes instead."""

    @model_validator(mode="after")
    def _selects(self) -> Self:
        if self.data is None and (self.values or self.low is not None or self.high is not None):
            raise ValueError("values, low and high apply to `data`. Name the data.")
        if not (self.box or self.sphere or self.line or self.nodes or self.data):
            raise ValueError("Say where, with box, sphere, line, nodes or data.")
        if self.box and len(self.box[0]) != len(self.box[1]):
            raise ValueError("The box's corners need the same number of coordinates.")
        if self.line and len({len(point) for point in self.line.points if isinstance(point, list)}) > 1:
            raise ValueError("The line's points need the same number of coordinates.")
        return self


class FieldSettings(Settings):
    """A value for each node, from the geometry's data."""

    data: str
    """Their name."""
    between: Pair | None = None
    """The data that become the two values of `to`; by default their least and greatest."""
    to: Pair | None = None
    """The data are mapped linearly onto this range, and held at its ends."""
    missing: float | None = None
    """The value where the data are NaN."""

    @model_validator(mode="after")
    def _is_a_map(self) -> Self:
        if self.between and (not self.to or self.between[0] >= self.between[1]):
            raise ValueError("`between` needs two rising values, and `to`, which says what they become.")
        return self
