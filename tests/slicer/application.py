"""Slicer's real scene, module logic and Red view, wired together as the desktop application does it."""

import os
import re
import tempfile

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

os.environ["VTK_DEFAULT_OPENGL_WINDOW"] = "vtkOSOpenGLRenderWindow"


class Application:
    def __init__(self):
        self.scene = slicer.mrmlScene = slicer.vtkMRMLScene()
        self._cache = tempfile.TemporaryDirectory()
        self._cache_manager, self._io = slicer.vtkCacheManager(), slicer.vtkDataIOManager()
        self._cache_manager.SetRemoteCacheDirectory(self._cache.name)
        self._io.SetCacheManager(self._cache_manager)
        self.scene.SetCacheManager(self._cache_manager)
        self.scene.SetDataIOManager(self._io)
        self.logic = slicer.vtkSlicerApplicationLogic()
        self.logic.SetMRMLScene(self.scene)
        self.logic.SetSliceLogics(vtk.vtkCollection())
        slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(self.scene)
        self.scene.AddNode(slicer.vtkMRMLCrosshairNode(crosshair_name="default"))
        self.modules = {
            "Colors": slicer.vtkMRMLColorLogic(),
            "Markups": slicer.vtkSlicerMarkupsLogic(),
            "Sequences": slicer.vtkSlicerSequencesLogic(),
            "Volumes": slicer.vtkSlicerVolumesLogic(),
        }
        self.logic.SetColorLogic(self.modules["Colors"])
        for name, module in self.modules.items():
            module.SetMRMLApplicationLogic(self.logic)
            module.SetMRMLScene(self.scene)
            self.logic.SetModuleLogic(name, module)
        self.red = SliceView(self, "Red")

    def save(self, path):
        assert self.scene.WriteToMRB(str(path))

    def save_with_defaults(self, path):
        """Write an .mrml scene as File > Save does. Return the data files' names, with one entry for each node.

        The dialog names each file after its node, without the characters that it does not allow in a file name, and
        selects only the nodes that were modified since they were read or written.
        """
        path.parent.mkdir(exist_ok=True)
        self.scene.SetRootDirectory(str(path.parent))
        file_names = []
        for node in slicer.util.getNodesByClass("vtkMRMLStorableNode"):
            if node.GetHideFromEditors() or not node.GetSaveWithScene():
                continue
            node.AddDefaultStorageNode()
            if (storage := node.GetStorageNode()) is None:
                continue
            extension = f".{storage.GetDefaultWriteFileExtension()}"
            stem = re.sub(r"[^A-Za-z0-9 \-_.()$!~#'%^{}]", "", node.GetName()).strip().removesuffix(extension)
            file = path.parent / (stem + extension)
            file_names.append(file.name)
            if node.GetModifiedSinceRead() or storage.GetFullNameFromFileName() != str(file):
                storage.SetFileName(str(file))
                assert storage.WriteData(node)
        self.scene.SetURL(str(path))
        assert self.scene.Commit()
        return file_names

    def open(self, path, clear=True):
        if str(path).endswith(".mrb"):
            assert self.scene.ReadFromMRB(str(path), clear)
        else:
            self.scene.SetURL(str(path))
            self.scene.SetRootDirectory(os.fspath(path.parent))
            assert self.scene.Connect() if clear else self.scene.Import()


class SliceView:
    """Off screen, with Slicer's own handling of the mouse."""

    def __init__(self, application, name, size=(800, 650)):
        self.logic = slicer.vtkMRMLSliceLogic()
        self.logic.SetMRMLApplicationLogic(application.logic)
        self.logic.SetMRMLScene(application.scene)
        self.node = self.logic.AddSliceNode(name)
        self.layers = self.logic.GetSliceCompositeNode()
        application.logic.GetSliceLogics().AddItem(self.logic)
        self._size = size
        self.resize()

        self._picture = vtk.vtkImageMapper(color_window=255, color_level=127.5)
        backdrop = vtk.vtkActor2D(mapper=self._picture)
        backdrop.GetProperty().SetDisplayLocationToBackground()
        renderer = vtk.vtkRenderer()
        renderer.GetActiveCamera().ParallelProjectionOn()
        renderer.AddViewProp(backdrop)
        self._window = vtk.vtkRenderWindow(off_screen_rendering=True, multi_samples=0, size=size)
        self._window.AddRenderer(renderer)
        self._mouse = vtk.vtkGenericRenderWindowInteractor(render_window=self._window, size=size)
        self._mouse.SetInteractorStyle(vtk.vtkInteractorStyleUser())
        self._mouse.EnableRenderOff()
        self._mouse.Initialize()

        factory = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance()
        factory.SetMRMLApplicationLogic(application.logic)
        if not factory.IsDisplayableManagerRegistered("vtkMRMLMarkupsDisplayableManager"):
            factory.RegisterDisplayableManager("vtkMRMLMarkupsDisplayableManager")
        self._managers = factory.InstantiateDisplayableManagers(renderer)
        self._managers.SetMRMLDisplayableNode(self.node)
        self._style = slicer.vtkMRMLSliceViewInteractorStyle()
        self._style.SetSliceLogic(self.logic)
        self._style.SetDisplayableManagers(self._managers)
        self._style.SetInteractor(self._mouse)

    def resize(self):
        self.logic.ResizeSliceNode(*self._size)

    def render(self):
        """RGB, with the top row first."""
        self._picture.SetInputConnection(self.logic.GetImageDataConnection())
        self._window.Render()
        grab = vtk.vtkWindowToImageFilter(input=self._window, read_front_buffer=False)
        grab.Update()
        return vtk_to_numpy(grab.GetOutput().GetPointData().GetScalars()).reshape(*self._size[::-1], 3)[::-1].copy()

    def ras_to_pixel(self, ras):
        """Row and column in `render`."""
        x, y = self._display(ras)
        return self._size[1] - 1 - y, x

    def click(self, ras):
        self._send(ras, "MouseMoveEvent", "MouseMoveEvent", "LeftButtonPressEvent", "LeftButtonReleaseEvent")

    def drag(self, start_ras, end_ras):
        self.render()
        self._send(start_ras, "MouseMoveEvent", "LeftButtonPressEvent")
        for ras in np.linspace(start_ras, end_ras, 4)[1:]:
            self._send(ras, "MouseMoveEvent")
        self._send(end_ras, "LeftButtonReleaseEvent")

    def _display(self, ras):
        to_display = np.linalg.inv(slicer.util.arrayFromVTKMatrix(self.node.GetXYToRAS()))
        return np.rint(to_display @ [*ras, 1])[:2].astype(int).tolist()

    def _send(self, ras, *events):
        self._mouse.SetEventInformation(*self._display(ras))
        for event in events:
            self._mouse.InvokeEvent(event)
