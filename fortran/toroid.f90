! Toroid for Fortran 2018: the core calls, the collectives and halo plans. toroid.h documents each.
!
! Compile this file with the program. Handles are type(c_ptr). Ranks, axes and offsets count from 0,
! as in C. Memory that a transfer touches after its call is passed as a c_ptr, so that the compiler
! cannot pass a temporary copy; give it the volatile or the asynchronous attribute.
module toroid
    use, intrinsic :: iso_c_binding
    implicit none

    enum, bind(c)
        enumerator :: AM_OK = 0, AM_ETIMEDOUT, AM_EINVAL, AM_EBOUNDS, AM_ESTALE, AM_EACCESS, AM_ETRUNCATED
        enumerator :: AM_ENOMEM, AM_EBUSY, AM_EPEERDEAD, AM_EUNREACHABLE, AM_EDEVICE
        enumerator :: AM_PBUF = 1, AM_SBUF = 2, AM_READ_ONLY = 4
        enumerator :: AM_NO_LOCAL_EVENT = 1, AM_NO_REMOTE_EVENT = 2
        enumerator :: AM_EVENT_PUT_DONE = 1, AM_EVENT_GET_DONE, AM_EVENT_SEND_DONE, AM_EVENT_WRITTEN
        enumerator :: AM_EVENT_READ, AM_EVENT_RECEIVED, AM_EVENT_PEER_DEAD
        enumerator :: AM_INT32 = 16, AM_UINT32, AM_INT64, AM_UINT64, AM_FLOAT, AM_DOUBLE
        enumerator :: AM_SUM = 0, AM_PRODUCT, AM_MIN, AM_MAX, AM_AND, AM_OR, AM_XOR
        enumerator :: AM_MAX_DIMS = 5
    end enum
    integer(c_int64_t), parameter :: AM_FOREVER = -1

    type, bind(c) :: am_buf
        integer(c_int64_t) :: bits(2)
    end type

    type, bind(c) :: am_event
        integer(c_int) :: kind, status, peer
        integer(c_int64_t) :: tag
        type(am_buf) :: buf
        integer(c_int64_t) :: offset, len
    end type

    type, bind(c) :: am_lattice
        integer(c_int) :: dims = 0, extents(AM_MAX_DIMS) = 0
        integer(c_size_t) :: element = 0
        integer(c_int) :: depth(AM_MAX_DIMS) = 0, open(AM_MAX_DIMS) = 0, corners = 0, ranks(AM_MAX_DIMS) = 0
    end type

    type, bind(c) :: am_block
        integer(c_int) :: extents(AM_MAX_DIMS), origin(AM_MAX_DIMS)
        integer(c_size_t) :: strides(AM_MAX_DIMS), first, bytes
    end type

    type, bind(c) :: am_face
        integer(c_int) :: rank
        integer(c_int64_t) :: offset, len
    end type

    ! Each is spelt out: gfortran 12 miscompiles calls through a shared abstract interface.
    interface
        integer(c_int) function am_init(ep) bind(c)
            import
            type(c_ptr), intent(out) :: ep
        end function

        integer(c_int) function am_finalize(ep) bind(c)
            import
            type(c_ptr), value :: ep
        end function

        integer(c_int) function am_rank(ep) bind(c)
            import
            type(c_ptr), value :: ep
        end function

        integer(c_int) function am_size(ep) bind(c)
            import
            type(c_ptr), value :: ep
        end function

        subroutine am_dims(ep, dims) bind(c)
            import
            type(c_ptr), value :: ep
            integer(c_int), intent(out) :: dims(3)
        end subroutine

        integer(c_int) function am_coords(ep, rank, coords) bind(c)
            import
            type(c_ptr), value :: ep
            integer(c_int), value :: rank
            integer(c_int), intent(out) :: coords(3)
        end function

        integer(c_int) function am_neighbor(ep, axis, step) bind(c)
            import
            type(c_ptr), value :: ep
            integer(c_int), value :: axis, step
        end function

        integer(c_int) function am_alloc(ep, len, ptr) bind(c)
            import
            type(c_ptr), value :: ep
            integer(c_size_t), value :: len
            type(c_ptr), intent(out) :: ptr
        end function

        integer(c_int) function am_free(ep, ptr) bind(c)
            import
            type(c_ptr), value :: ep, ptr
        end function

        integer(c_int) function am_register(ep, addr, len, flags, buf) bind(c)
            import
            type(c_ptr), value :: ep, addr
            integer(c_size_t), value :: len
            integer(c_int), value :: flags
            type(am_buf), intent(out) :: buf
        end function

        integer(c_int) function am_unregister(ep, buf) bind(c)
            import
            type(c_ptr), value :: ep
            type(am_buf), value :: buf
        end function

        integer(c_int) function am_put(ep, src, len, dst, offset, tag, flags) bind(c)
            import
            type(c_ptr), value :: ep, src
            integer(c_size_t), value :: len
            type(am_buf), value :: dst
            integer(c_int64_t), value :: offset, tag
            integer(c_int), value :: flags
        end function

        integer(c_int) function am_get(ep, dst, len, src, offset, tag, flags) bind(c)
            import
            type(c_ptr), value :: ep, dst
            integer(c_size_t), value :: len
            type(am_buf), value :: src
            integer(c_int64_t), value :: offset, tag
            integer(c_int), value :: flags
        end function

        integer(c_int) function am_send(ep, src, len, rank, tag, flags) bind(c)
            import
            type(c_ptr), value :: ep, src
            integer(c_size_t), value :: len
            integer(c_int), value :: rank, flags
            integer(c_int64_t), value :: tag
        end function

        integer(c_int) function am_flush(ep) bind(c)
            import
            type(c_ptr), value :: ep
        end function

        integer(c_int) function am_wait_event(ep, event, timeout_ns) bind(c)
            import
            type(c_ptr), value :: ep
            type(am_event), intent(out) :: event
            integer(c_int64_t), value :: timeout_ns
        end function

        integer(c_int) function am_barrier(ep) bind(c)
            import
            type(c_ptr), value :: ep
        end function

        integer(c_int) function am_allgather(ep, mine, all, len_each) bind(c)
            import
            type(c_ptr), value :: ep
            type(*), intent(in) :: mine(*)
            type(*) :: all(*)
            integer(c_size_t), value :: len_each
        end function

        type(c_ptr) function am_world(ep) bind(c)
            import
            type(c_ptr), value :: ep
        end function

        integer(c_int) function am_team_split(team, color, key, part) bind(c)
            import
            type(c_ptr), value :: team
            integer(c_int), value :: color, key
            type(c_ptr), intent(out) :: part
        end function

        subroutine am_team_free(team) bind(c)
            import
            type(c_ptr), value :: team
        end subroutine

        integer(c_int) function am_team_index(team) bind(c)
            import
            type(c_ptr), value :: team
        end function

        integer(c_int) function am_team_size(team) bind(c)
            import
            type(c_ptr), value :: team
        end function

        integer(c_int) function am_team_barrier(team) bind(c)
            import
            type(c_ptr), value :: team
        end function

        integer(c_int) function am_broadcast(team, data, len, root) bind(c)
            import
            type(c_ptr), value :: team
            type(*) :: data(*)
            integer(c_size_t), value :: len
            integer(c_int), value :: root
        end function

        integer(c_int) function am_allreduce(team, input, output, count, number_type, op) bind(c)
            import
            type(c_ptr), value :: team
            type(*), intent(in) :: input(*)
            type(*) :: output(*)
            integer(c_size_t), value :: count
            integer(c_int), value :: number_type, op
        end function

        integer(c_int) function am_lattice_block(ep, lattice, block) bind(c)
            import
            type(c_ptr), value :: ep
            type(am_lattice), intent(in) :: lattice
            type(am_block), intent(out) :: block
        end function

        integer(c_int) function am_halo_create(ep, lattice, field, halo) bind(c)
            import
            type(c_ptr), value :: ep, field
            type(am_lattice), intent(in) :: lattice
            type(c_ptr), intent(out) :: halo
        end function

        integer(c_int) function am_halo_from_faces(ep, memory, len, sends, send_count, receives, receive_count, halo) &
            bind(c)
            import
            type(c_ptr), value :: ep, memory
            integer(c_size_t), value :: len, send_count, receive_count
            type(am_face), intent(in) :: sends(*), receives(*)
            type(c_ptr), intent(out) :: halo
        end function

        integer(c_int) function am_halo_release(halo) bind(c)
            import
            type(c_ptr), value :: halo
        end function

        integer(c_int) function am_halo_start(halo) bind(c)
            import
            type(c_ptr), value :: halo
        end function

        integer(c_int) function am_halo_wait(halo) bind(c)
            import
            type(c_ptr), value :: halo
        end function

        subroutine am_halo_free(halo) bind(c)
            import
            type(c_ptr), value :: halo
        end subroutine

        ! End the name with c_null_char.
        integer(c_int) function am_trace_begin(name, parameters, count) bind(c)
            import
            character(kind=c_char), intent(in) :: name(*)
            real(c_double), intent(in) :: parameters(*)
            integer(c_size_t), value :: count
        end function

        subroutine am_trace_end() bind(c)
        end subroutine
    end interface

contains

    ! This thread's last failure in words.
    function am_error_text() result(text)
        character(:), allocatable :: text
        character(kind=c_char), pointer :: letters(:)
        interface
            type(c_ptr) function last_error() bind(c, name='am_last_error')
                import
            end function

            integer(c_size_t) function strlen(text) bind(c)
                import
                type(c_ptr), value :: text
            end function
        end interface
        call c_f_pointer(last_error(), letters, [strlen(last_error())])
        allocate (character(size(letters)) :: text)
        text = transfer(letters, text)
    end function

    ! Stops the program, with the cause, unless the status is AM_OK.
    subroutine am_check(status)
        integer(c_int), intent(in) :: status
        if (status /= AM_OK) error stop am_error_text()
    end subroutine
end module
