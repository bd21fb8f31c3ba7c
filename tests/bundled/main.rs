//! The bundled compiler, through its public interface.

mod cases;
