"""What a fitted machine keeps beside the rows that it serves, and how that is saved."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.archive import expect
from coresift.recommend.factor_table import FactorTable, are_valid_factors
from coresift.recommend.machine.inputs import Inputs
from coresift.recommend.machine.problem import Parameters, field_name
from coresift.recommend.model_file import Archive
from coresift.recommend.sides import USERS

GROUPS = ("parameters", "state")


class Learned(NamedTuple):
    inputs: Inputs
    parameters: Parameters
    """As in `Centred`. Predictions in a context read them, and so do new rows."""
    state: Parameters
    ridges: list[list[float]]
    """Both as in `Solution`."""
    mean: float
    """Of the values. That of the model's scale is the intercept."""

    def packed(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """Return fields for a file's header, and arrays."""
        fields, arrays = self.inputs.packed()
        for group in GROUPS:
            fields[group] = list(getattr(self, group))
            arrays |= {f"{group}_{number}": own for number, own in enumerate(getattr(self, group).values())}
        return fields | {"mean": self.mean, "ridges": self.ridges}, arrays

    @classmethod
    def unpacked(cls, header: Mapping[str, Any], archive: Archive, tables: Sequence[FactorTable]) -> "Learned":
        """Undo `packed`, for a model with these users and items."""
        inputs = Inputs.unpacked(header, archive, list(map(len, tables)))
        parameters, state = (
            {str(name): archive[f"{group}_{number}"] for number, name in enumerate(header[group])} for group in GROUPS
        )
        for own in [*parameters.values(), *state.values()]:
            expect(own.dtype == np.float32 and own.ndim == 2 and are_valid_factors(own))
        expect(all(own.shape[1] == tables[USERS].width - 1 for own in parameters.values()))
        for column in inputs.context_columns:
            expect(len(parameters[field_name("context", column.name)]) == column.size + 1)
        ridges = np.array(header["ridges"], np.float64).reshape(2, 3).tolist()
        return cls(inputs, parameters, state, ridges, float(header["mean"]))
